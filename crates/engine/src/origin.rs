//! Regions that peers address by something other than an offset, such as a virtual address.

use crate::{Engine, RegionId};

/// Makes `origin` the offset at which peers find the region's first byte.
pub fn set_origin(engine: &mut Engine, region: RegionId, origin: usize) {
    if let Some(region) = engine.regions.table.get_mut(region) {
        region.origin = origin;
    }
}
