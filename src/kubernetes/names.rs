//! The names that Kubernetes and DNS accept.

/// Lower-case letters, digits and inner dashes, at most 63 of them.
pub fn is_dns_label(text: &str) -> bool {
    let allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// Such labels with dots between them.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// The part of a label's key after the slash.
pub fn is_label_name(text: &str) -> bool {
    let is_inner = |c: char| "-_.".contains(c);
    let has_good_ends = !text.starts_with(is_inner) && !text.ends_with(is_inner);
    (1..=63).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c)) && has_good_ends
}
