//! What a chip offers.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::planner::Resources;

const BUNDLED: [&str; 3] = [
    include_str!("../chips/ecp5-85.toml"),
    include_str!("../chips/zynq-7020.toml"),
    include_str!("../chips/vu9p.toml"),
];
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 16;
/// Far more than any chip has. It bounds the planner's search.
const MAX_DSPS: u32 = 1 << 16;

/// A kind of FPGA fabric, which sets what the template's parts cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Family {
    #[serde(rename = "ultrascale+")]
    UltraScalePlus,
    #[serde(rename = "7-series")]
    Series7,
    #[serde(rename = "ecp5")]
    Ecp5,
}

/// An FPGA and its port to memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chip {
    version: u32,
    pub(crate) name: String,
    pub(crate) family: Family,
    dsps: u32,
    luts: u32,
    flip_flops: u32,
    block_rams: u32,
    #[serde(default)]
    ultra_rams: u32,
    bus_bits: u32,
}

impl Chip {
    /// The chip that is planned for unless another is named.
    pub const DEFAULT: &str = "ecp5-85";

    /// A bundled chip by its name, in any case and punctuation, or else the TOML file at that path.
    pub fn find(name: &Path) -> Result<Self> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let bundled = BUNDLED.map(|text| Self::parse(text).expect("bundled chips are valid"));
        let wanted = plain(&name.to_string_lossy());
        if let Some(chip) = bundled.iter().find(|chip| plain(&chip.name) == wanted) {
            return Ok(chip.clone());
        }
        let file = std::fs::File::open(name).map_err(|error| {
            let names = bundled.map(|chip| chip.name).join(", ");
            Error::file(name, format!("{error}; a chip is {names}, or a TOML file of your own"))
        })?;
        let text = std::io::read_to_string(file.take(MAX_FILE_BYTES + 1)).map_err(|error| {
            Error::file(name, format!("{error}; a chip's file is TOML, saved as UTF-8"))
        })?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::file(
                name,
                format!("it is past the limit of {MAX_FILE_BYTES} bytes"),
            ));
        }
        Self::parse(&text).map_err(|message| Error::file(name, message))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let chip: Self =
            toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        let Self { version, bus_bits, dsps, .. } = chip;
        if version != VERSION {
            Err(format!("this release reads chips of version {VERSION}, not {version}"))
        } else if !(64..=1024).contains(&bus_bits) || !bus_bits.is_power_of_two() {
            Err(format!("bus_bits is 64, 128, 256, 512 or 1024, not {bus_bits}"))
        } else if dsps > MAX_DSPS {
            Err(format!("{dsps} dsps are past the limit of {MAX_DSPS}"))
        } else if chip.ultra_rams > 0 && chip.family != Family::UltraScalePlus {
            Err("only the family ultrascale+ has ultra_rams; remove that line".to_owned())
        } else {
            Ok(chip)
        }
    }

    pub(crate) fn resources(&self) -> Resources {
        Resources {
            dsps: self.dsps as usize,
            luts: self.luts as usize,
            flip_flops: self.flip_flops as usize,
            block_rams: self.block_rams as usize,
            ultra_rams: self.ultra_rams as usize,
        }
    }

    /// The 32-bit words that the port moves in a cycle.
    pub(crate) fn bus_words(&self) -> usize {
        self.bus_bits as usize / 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundled_chip_is_found_however_its_name_is_spelled() {
        for (name, dsps) in [("VU9P", 6840), ("Zynq 7020", 220), ("ecp5_85", 156)] {
            assert_eq!(Chip::find(Path::new(name)).unwrap().dsps, dsps);
        }
        let error = Chip::find(Path::new("vu13p")).unwrap_err().to_string();
        assert!(error.contains("a chip is ecp5-85, zynq-7020, vu9p, or a TOML file"), "{error}");
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let saved = format!("\u{feff}{}", BUNDLED[0].replace('\n', "\r\n"));
        assert_eq!(Chip::parse(&saved).unwrap().block_rams, 208);
    }

    #[test]
    fn a_mistake_in_a_chip_is_named() {
        for (right, wrong, message) in [
            ("version = 1", "version = 2", "version 1, not 2"),
            ("bus_bits = 128", "bus_bits = 96", "not 96"),
            ("dsps = 156", "dsp = 156", "unknown field `dsp`"),
            ("dsps = 156", "", "missing field `dsps`"),
            ("dsps = 156", "dsps = -1", "line 5"),
            ("dsps = 156", "dsps = 4000000", "past the limit"),
            ("dsps = 156", "dsps = 156\nultra_rams = 1", "only the family ultrascale+"),
            ("\"ecp5\"", "\"ice40\"", "`7-series`"),
        ] {
            let error = Chip::parse(&BUNDLED[0].replace(right, wrong)).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
