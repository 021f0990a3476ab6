//! A few short texts in one allocation, for what is kept once for every pod.
//!
//! At 10,000 pods, a list of strings would take 5 MiB more, which is a seventh of the daemon's peak.

/// What nearly every export's meta has. Each is kept as one byte.
pub const COMMON: [&str; 8] = [
    "external-source",
    "kubernetes",
    "external-k8s-ns",
    "external-k8s-ref-kind",
    "Pod",
    "external-k8s-ref-name",
    "external-k8s-node-name",
    "external-k8s-topology-zone",
];
/// UTF-8 has no byte from here on.
const FIRST_COMMON: u8 = 0xf5;
const END: u8 = 0xff;

/// Each text is followed by `END`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PackedTexts(Box<[u8]>);

impl PackedTexts {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut bytes = Vec::with_capacity(256);
        for text in texts {
            match COMMON.iter().zip(FIRST_COMMON..END).find(|(common, _)| **common == text) {
                Some((_, byte)) => bytes.push(byte),
                None => bytes.extend_from_slice(text.as_bytes()),
            }
            bytes.push(END);
        }
        Self(bytes.as_slice().into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_inclusive(|byte| *byte == END).map(|text| match text {
            [byte, END] if *byte >= FIRST_COMMON => COMMON[usize::from(byte - FIRST_COMMON)],
            _ => str::from_utf8(&text[..text.len() - 1]).unwrap_or_default(),
        })
    }
}

impl std::fmt::Debug for PackedTexts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
