//! Ascend chips, as HAMi 2.10's chart configures them.

/// A model of chip. A test can describe one of its own.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    /// The `commonWord`, which names its resources and annotations.
    pub word: &'static str,
    /// Allocatable MiB.
    pub memory: u64,
    pub ai_cores: u64,
    /// Names and MiB, smallest first.
    pub templates: &'static [(&'static str, u64)],
}

impl Chip {
    pub const ASCEND_310P: Self = Self {
        word: "Ascend310P",
        memory: 21527,
        ai_cores: 8,
        templates: &[("vir01", 3072), ("vir02", 6144), ("vir04", 12288)],
    };
    pub const ASCEND_910A: Self = Self {
        word: "Ascend910A",
        memory: 32768,
        ai_cores: 30,
        templates: &[("vir02", 2184), ("vir04", 4369), ("vir08", 8738), ("vir16", 17476)],
    };
    pub const ASCEND_910B2: Self = Self {
        word: "Ascend910B2",
        memory: 65536,
        ai_cores: 24,
        templates: &[("vir03_1c_8g", 8192), ("vir06_1c_16g", 16384), ("vir12_3c_32g", 32768)],
    };
    pub const ASCEND_910B3: Self = Self {
        word: "Ascend910B3",
        memory: 65536,
        ai_cores: 20,
        templates: &[("vir05_1c_16g", 16384), ("vir10_3c_32g", 32768)],
    };
    pub const ASCEND_910B4: Self = Self {
        word: "Ascend910B4",
        memory: 32768,
        ai_cores: 20,
        templates: &[("vir05_1c_8g", 8192), ("vir10_3c_16g", 16384)],
    };
    pub const ASCEND_910B4_1: Self = Self { word: "Ascend910B4-1", ..Self::ASCEND_910B3 };

    pub(super) fn slots(&self) -> u64 {
        self.templates.first().map_or(1, |(_, smallest)| self.memory / smallest)
    }

    /// The memory of the smallest template that holds `memory`, or else of the whole chip.
    pub(super) fn round_up(&self, memory: u64) -> u64 {
        self.templates.iter().map(|&(_, size)| size).find(|&size| size >= memory).unwrap_or(self.memory)
    }
}
