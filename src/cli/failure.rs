//! Why the program ends without success.

use std::{fmt, process::ExitCode};

use crate::{
    backoff::Retry,
    consul,
    daemon::Exit,
    kubernetes::client,
    status::{Diagnosis, Subject},
};

#[derive(Clone, Debug)]
pub enum Failure {
    /// The flags, or the files that they name, can't work.
    Usage(Diagnosis),
    Runtime(Diagnosis, Retry),
}

impl Failure {
    pub fn permanent(cause: impl Into<String>) -> Self {
        Self::Runtime(Diagnosis::new(cause), Retry::Useless)
    }

    /// For a list of Kubernetes that has failed.
    pub fn unlisted((why, retry): (Diagnosis, Retry)) -> Self {
        Self::Runtime(why.about(Subject::Kubernetes), retry)
    }

    pub fn diagnosis(&self) -> &Diagnosis {
        let (Self::Usage(diagnosis) | Self::Runtime(diagnosis, _)) = self;
        diagnosis
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnosis().fmt(f)
    }
}

impl From<consul::Error> for Failure {
    fn from(error: consul::Error) -> Self {
        Self::Runtime(error.diagnosis().about(Subject::Consul), error.retry())
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let retry = client::status(&error).map_or(Retry::MayHelp, Retry::after);
        Self::Runtime(client::diagnose(&error).about(Subject::Kubernetes), retry)
    }
}

impl From<Exit> for Failure {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Misconfigured(why) => Self::Usage(why),
            Exit::TaskEnded => Self::permanent("a task that should run for ever has ended"),
        }
    }
}
