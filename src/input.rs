//! Text as people type and save it.

use std::{fs::File, io, io::Read, path::Path};

/// The largest token, certificate, kubeconfig or resolver file that is read.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// White space, or a byte order mark: joined files carry one at the start of each part.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// UTF-8, or what a byte order mark announces.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub fn read_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 4 MiB"));
    }
    Ok(decode(&bytes))
}

/// Splits at line ends, and at commas except `\,`. Each part still needs `list_entry`.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    list.split(move |c| std::mem::replace(&mut previous, c) != '\\' && c == ',' || c == '\n')
}

/// `None` for a blank part of `split_list`.
pub fn list_entry(part: &str) -> Option<compact_str::CompactString> {
    Some(trim(part).replace("\\,", ",").into()).filter(|entry: &compact_str::CompactString| !entry.is_empty())
}

/// Go's booleans and YAML's, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    match trim(text).to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "yes" | "on" => Some(true),
        "0" | "f" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}é".encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for saved in ["é".into(), "\u{feff}é".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(&saved), "é");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = read_file(Path::new("/dev/zero")).unwrap_err();
        assert!(error.to_string().contains("4 MiB"));
    }
}
