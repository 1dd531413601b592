//! The types that messages hold, and tagwire's own types in other libraries.

use std::io;

use tagwire::complex::{self, Complex32};
use tagwire::half::{bf16, f16};
use tagwire::zerocopy::{FromBytes, Immutable, IntoBytes};
use tagwire::{Address, Error, ErrorKind, Packed, RecvOptions, RemoteKey, io_slice, io_slice_mut};
use tagwire_conformance::on_pairs;
use tagwire_testkit::watchdog;

use crate::{BRIEFLY, TAG, fails};

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[zerocopy(crate = "tagwire::zerocopy")]
#[repr(C)]
struct Header {
    step: u32,
    scale: bf16,
    bias: f16,
}

#[test]
fn the_parts_of_a_vector_may_be_of_any_types() {
    let header = [Header { step: 7, scale: bf16::PI, bias: f16::NEG_ONE }];
    let numbers = [Complex32::new(1.5, -2.0), Complex32::I];
    on_pairs(
        |a, b| {
            let parts = [io_slice(&header), io_slice(complex::pairs(&numbers))];
            a.send_vectored(b, TAG, &parts).unwrap();
            a.post_send(b, TAG, complex::buffer(numbers.to_vec())).unwrap();
            a.post_send(b, TAG, vec![f16::ONE]).unwrap();
            (0..2).for_each(|_| a.wait(None).unwrap().check().unwrap());
        },
        |b, _| {
            let (mut head, mut body) = ([Header::default()], [Complex32::ZERO; 2]);
            let mut parts = [io_slice_mut(&mut head), io_slice_mut(complex::pairs_mut(&mut body))];
            b.recv_vectored(TAG, &mut parts).unwrap();
            assert_eq!((head, body), (header, numbers));

            let mut floats = [0f32; 4];
            b.recv(TAG, &mut floats).unwrap();
            assert_eq!(floats, [1.5, -2.0, 0.0, 1.0]);
            assert_eq!(b.recv_vec(TAG, 2).unwrap().1, 0x3c00u16.to_ne_bytes());
        },
    );
}

#[test]
fn errors_become_io_errors_and_can_be_had_back() {
    on_pairs(
        |a, b| {
            let wanted = RecvOptions::tagged(TAG).source(b).timeout(BRIEFLY);
            let error = a.recv(wanted, &mut [0u8]).unwrap_err();
            let converted = io::Error::from(error.clone());
            assert_eq!(converted.kind(), io::ErrorKind::TimedOut);
            assert_eq!(converted.to_string(), error.to_string());
            assert_eq!(converted.downcast::<Error>().unwrap(), error);

            let rejected = io::Error::from(a.post_recv(TAG, b"read-only").unwrap_err());
            assert_eq!(rejected.kind(), io::ErrorKind::InvalidInput);

            let op = a.post_recv(TAG, vec![0u8]).unwrap();
            a.cancel(op).unwrap();
            let cancelled = a.wait(None).unwrap();
            // Not `Interrupted`, which readers and writers retry.
            let error = fails(cancelled.check(), ErrorKind::Cancelled);
            assert_eq!(io::Error::from(error).kind(), io::ErrorKind::Other);
            assert_eq!(cancelled.buffers().len(), 1);
        },
        |_, _| {},
    );
}

#[test]
fn addresses_and_keys_serialize_in_fixed_forms() {
    const RUN: &str =
        "tw-241040o0b0dge1o70s3ge1o70s3ge1o70s3ge2g0000vq000000000000000000000005d4fov50";
    let _watchdog = watchdog();
    let addresses = [RUN, "10.0.0.1:258"].map(|text| text.parse::<Address>().unwrap());
    let all = (addresses, RemoteKey::from_bits(0x0123_4567_89ab_cdef));

    let text = format!(r#"[["{RUN}","10.0.0.1:258"],"01efcdab8967452301"]"#);
    assert_eq!(serde_json::to_string(&all).unwrap(), text);
    for text in [text.clone(), text.to_uppercase().replace("\",", " \",").replace("1\"]", "1 \"]")]
    {
        assert_eq!(serde_json::from_str::<([Address; 2], RemoteKey)>(&text).unwrap(), all);
    }

    let mut packed = Packed::new();
    packed.pack(&all.0[1]).unwrap().pack(&all.1).unwrap();
    let golden =
        b"P\x01\x08\x07\x12\x02\x01\x0a\0\0\x01\x0a\x09\x01\xef\xcd\xab\x89\x67\x45\x23\x01";
    assert_eq!(packed.as_bytes(), golden);
    packed.pack(&all.0[0]).unwrap();
    let [service, run] = [&all.0[1], &all.0[0]].map(Clone::clone);
    assert_eq!(
        (packed.unpack(), packed.unpack(), packed.unpack()),
        (Ok(service), Ok(all.1), Ok(run))
    );

    for (text, fault) in [
        ("02efcdab8967452301", "upgrade tagwire"),
        ("01efcdab89674523", "9 bytes, not 8"),
        ("01efcdab896745230", "hexadecimal"),
        ("01efcdab89674523é", "hexadecimal"),
    ] {
        let error = serde_json::from_value::<RemoteKey>(text.into()).unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains("efcdab"), "{error}");
    }
    let error = serde_json::from_value::<Address>(RUN.replace("o70s", "o71s").into()).unwrap_err();
    assert!(!error.to_string().contains("s3ge"), "{error}");
}
