//! A receiver that sleeps on a socket until a sender rings its doorbell.
//!
//! The link stays parked and acknowledged, as it starts. A receiver that wants the lowest latency
//! from a busy sender unparks it; the `bell` module gives the rules for parking it again.

use std::error::Error;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use tagwire_ring::bell::{Bit, Doorbell, Parking};
use tagwire_ring::spsc::{self, Layout};

const COUNT: u64 = 3;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut producer, mut consumer) = spsc::channel(Layout::new(8, 0)?);
    let (doorbell, parking) = (Doorbell::default(), Parking::default());
    let (mut waker, mut socket) = UnixStream::pair()?;

    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..COUNT {
                thread::sleep(Duration::from_millis(20));
                producer.push([number, 0], b"").expect("the ring holds all the messages");
                if parking.notify(&doorbell, Bit::new(0)) {
                    waker.write_all(&[0]).expect("the socket is open");
                }
            }
        });

        let mut received = 0;
        while received < COUNT {
            if doorbell.arm() {
                socket.read_exact(&mut [0])?;
                doorbell.disarm();
            }
            for bit in doorbell.take() {
                while let Some(message) = consumer.peek()? {
                    println!("message {} from sender {}", message.head()[0], bit.index());
                    message.release();
                    received += 1;
                }
            }
        }
        Ok(())
    })
}
