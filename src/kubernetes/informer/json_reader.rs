//! Reads a JSON document value by value as it arrives.
//!
//! A page of a list can be many megabytes, and `serde_json` can only stream from a reader that blocks. Whole
//! pages of 100 would need as little memory for small objects, but made a restart at 10,000 pods a third slower.

use futures::{AsyncRead, AsyncReadExt};
use serde::de::IgnoredAny;

use crate::kubernetes::client;

const LEAST_READ: usize = 64 << 10;
/// Far above what etcd stores as one object.
const MAX_VALUE_BYTES: usize = 32 << 20;

/// Holds little more than the value that it is at. The caller walks the punctuation between values.
pub struct JsonReader<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
}

impl<R: AsyncRead + Unpin> JsonReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), start: 0 }
    }

    /// Passes `mark` if that comes next, and returns whether it did.
    pub async fn skip(&mut self, mark: u8) -> kube::Result<bool> {
        loop {
            let rest = self.buffer[self.start..].trim_ascii_start();
            if let Some(next) = rest.first() {
                self.start = self.buffer.len() - rest.len() + usize::from(*next == mark);
                return Ok(*next == mark);
            }
            self.read_more().await?;
        }
    }

    pub async fn value(&mut self) -> kube::Result<&[u8]> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.start..]).into_iter::<IgnoredAny>();
            // A value that is cut short can fail in any way, so only the end of the input makes an error final.
            if let Some(Ok(_)) = values.next() {
                let value = self.start..self.start + values.byte_offset();
                self.start = value.end;
                return Ok(&self.buffer[value]);
            }
            self.read_more().await?;
        }
    }

    /// Doubles what is held, so that a large value is scanned only a few times.
    async fn read_more(&mut self) -> kube::Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let wanted = self.buffer.len().max(LEAST_READ).min(MAX_VALUE_BYTES.saturating_sub(self.buffer.len()));
        match (&mut self.source).take(wanted as u64).read_to_end(&mut self.buffer).await {
            Ok(0) => Err(client::failure("a list is cut short, or is not what Kubernetes sends")),
            Ok(_) => Ok(()),
            Err(error) => Err(kube::Error::ReadEvents(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn values_are_whole_wherever_a_read_ends() {
        let item = r#"{"text":"é\u00e9 ]}\"","number":-1.5e3}"#;
        for padding in LEAST_READ - 50..LEAST_READ {
            let json = format!("{}[{item} , {item}]", " ".repeat(padding));
            let mut reader = JsonReader::new(json.as_bytes());
            for mark in [b'[', b','] {
                assert!(!reader.skip(b']').await.unwrap());
                assert!(reader.skip(mark).await.unwrap());
                assert_eq!(reader.value().await.unwrap().trim_ascii(), item.as_bytes());
            }
            assert!(reader.skip(b']').await.unwrap());
        }
    }

    #[tokio::test]
    async fn a_value_that_is_cut_short_or_endless_is_an_error() {
        assert!(JsonReader::new(&br#"{"a":"#[..]).value().await.is_err());
        assert!(JsonReader::new(futures::io::repeat(b'x')).value().await.is_err());
    }
}
