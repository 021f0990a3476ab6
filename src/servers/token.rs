//! ACL tokens, the files that hold them, and the password for a proxy before the servers.

use std::{fmt, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::InvalidHeaderValue};
use secrecy::{ExposeSecret, SecretString};

use crate::{input, status::Diagnosis};

/// An ACL token. It can't be printed.
#[derive(Clone)]
pub struct Token(Arc<SecretString>);

impl Token {
    pub fn new(secret: &str) -> Result<Self, &'static str> {
        let secret = input::trim(secret);
        if secret.is_empty() || secret.len() > 16 << 10 || !secret.bytes().all(|c| c.is_ascii_graphic()) {
            return Err("it must hold one token and nothing else");
        }
        Ok(Self(Arc::new(secret.into())))
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Whether it is the well-known secret of Consul's anonymous token.
    pub fn is_anonymous(&self) -> bool {
        self.expose() == "anonymous"
    }

    pub(super) fn header(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::from_str(self.expose()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// For text from a server, which might quote the token.
    pub(super) fn hide_in(&self, text: &str) -> String {
        text.replace(self.expose(), "[hidden]")
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// The `Authorization` header for `USER` or `USER:PASSWORD`. It is marked as sensitive, so it can't be printed.
pub fn basic_auth(credentials: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let mut header = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))?;
    header.set_sensitive(true);
    Ok(header)
}

pub fn read_token(flag: &str, path: &Path) -> Result<Token, Diagnosis> {
    let text = read_named_file(flag, path)?;
    Token::new(&text).map_err(|fix| Diagnosis::new(format!("{flag}: {} is unusable", path.display())).with_fix(fix))
}

/// Reads the file that a flag names.
pub fn read_named_file(flag: &str, path: &Path) -> Result<String, Diagnosis> {
    input::read_file(path).map_err(|error| {
        Diagnosis::new(format!("{flag}: {} can't be read ({error})", path.display())).with_fix("correct the path")
    })
}
