//! Which fixes a message may name.

/// What the reader of a message can do. consul-k8s's chart passes none of our own flags, so a fix must not need one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Remedies {
    #[default]
    CommandsOnly,
    /// `-leader-elect` is set, so whoever started us can set other flags too.
    FlagsToo,
}

/// How to run one of our commands with the daemon's own flags, for a fix.
pub fn command_hint(command: &str) -> String {
    format!("`with-pod-flags {command}` in the sync's pod, or catalog-sync in its place with the sync's flags")
}
