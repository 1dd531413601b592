//! Choosing an entry of a port's P_Key table.

const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) index: u16,
    pub(crate) key: u16,
}

impl Partition {
    pub(crate) const DEFAULT: Self = Self { index: 0, key: 0xffff };

    /// The first of `table` that is `wanted`, preferring full membership: two limited members
    /// cannot talk to each other. The error continues a sentence about the port.
    pub(crate) fn choose(
        table: impl Iterator<Item = Self>,
        wanted: Option<u16>,
    ) -> Result<Self, String> {
        let (mut limited, mut others) = (None, Vec::new());
        for entry in table.filter(|entry| entry.key & !FULL_MEMBER != 0) {
            if wanted.is_some_and(|wanted| (wanted ^ entry.key) & !FULL_MEMBER != 0) {
                others.push(format!("{:#06x}", entry.key));
            } else if entry.key & FULL_MEMBER != 0 {
                return Ok(entry);
            } else {
                limited = limited.or(Some(entry));
            }
        }
        match (limited, wanted) {
            (None, Some(wanted)) => Err(format!(
                "is not in partition {wanted:#06x}, only in [{}]; choose one of those, or have the \
                 subnet manager add it",
                others.join(", ")
            )),
            _ => Ok(limited.unwrap_or(Self::DEFAULT)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_membership_comes_first() {
        let _watchdog = tagwire_testkit::watchdog();
        let choose = |keys: &[u16], wanted| {
            let table = (0..).zip(keys).map(|(index, &key)| Partition { index, key });
            Partition::choose(table, wanted).map(|it| it.index)
        };
        assert_eq!(choose(&[0x7fff, 0x8000, 0x8002, 0xffff], None), Ok(2));
        assert_eq!(choose(&[0, 0x7fff, 0x0002], None), Ok(1));
        assert_eq!(choose(&[], None), Ok(0));
        assert_eq!(choose(&[0xffff, 0x0002, 0x8002], Some(2)), Ok(2));
        assert_eq!(choose(&[0xffff, 0x0002], Some(0x8002)), Ok(1));
        let error = choose(&[0xffff, 0], Some(3)).unwrap_err();
        assert!(error.contains("not in partition 0x0003, only in [0xffff]"), "{error}");
    }
}
