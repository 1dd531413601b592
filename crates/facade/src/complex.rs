//! Complex numbers as elements. Needs the `complex` feature.
//!
//! They travel as pairs of a real and an imaginary part, which is how they lie in memory, so
//! nothing is copied.
//!
//! ```
//! # use tagwire::*;
//! # let mut endpoint = Endpoint::open()?;
//! # let peer = endpoint.insert(&endpoint.address()?)?;
//! use tagwire::complex::{self, Complex64};
//!
//! let (sent, mut got) = ([Complex64::I; 3], [Complex64::ZERO; 3]);
//! endpoint.send(peer, Tag(1), complex::pairs(&sent))?;
//! endpoint.recv(Tag(1), complex::pairs_mut(&mut got))?;
//! assert_eq!(got, sent);
//!
//! endpoint.post_recv(Tag(1), complex::buffer(vec![Complex64::ZERO; 3]))?;
//! endpoint.send(peer, Tag(1), complex::pairs(&sent))?;
//! let mut done = endpoint.wait(None)?;
//! assert_eq!(complex::numbers::<f64>(done.values()?), sent);
//! assert_eq!(done.take_buffer().unwrap().into_owner::<Vec<Complex64>>().unwrap(), sent);
//! # Ok::<(), Error>(())
//! ```

use bytemuck::Pod;
#[doc(no_inline)]
pub use num_complex::{Complex, Complex32, Complex64};

use crate::{Buffer, Plain};

/// The numbers, for a call that reads a slice.
pub fn pairs<T: Pod>(numbers: &[Complex<T>]) -> &[[T; 2]] {
    bytemuck::cast_slice(numbers)
}

/// The numbers, for a call that fills a slice.
pub fn pairs_mut<T: Pod>(numbers: &mut [Complex<T>]) -> &mut [[T; 2]] {
    bytemuck::cast_slice_mut(numbers)
}

/// The pairs that a completion, a buffer or a region shows, as numbers.
pub fn numbers<T: Pod>(pairs: &[[T; 2]]) -> &[Complex<T>] {
    bytemuck::cast_slice(pairs)
}

/// The numbers, for a call that takes an owned buffer. [`Buffer::into_owner`] gives them back.
pub fn buffer<T: Pod + Plain>(numbers: Vec<Complex<T>>) -> Buffer {
    Buffer::from_owner_mut_with(numbers, |numbers| pairs_mut(numbers))
}
