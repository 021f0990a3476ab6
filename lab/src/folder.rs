use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::janitor;

/// A temporary folder, removed on drop unless `LAB_KEEP` is set.
pub struct Folder(TempDir);

impl Folder {
    pub fn new(name: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix(&format!("{name}-"))
            .disable_cleanup(env::var_os("LAB_KEEP").is_some_and(|keep| !keep.is_empty()))
            .tempdir_in(janitor::root_folder());
        Self(folder.expect("a temporary folder"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The path of `name` in this folder, as text for a flag or a configuration file.
    pub fn file(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    /// Replaces the file in one step, as the kubelet rotates a Secret, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.file(name);
        let draft = PathBuf::from(format!("{path}.draft"));
        fs::create_dir_all(draft.parent().expect("a folder")).expect("a writable folder");
        fs::write(&draft, contents).expect("a writable folder");
        fs::rename(draft, &path).expect("a writable folder");
        path
    }
}
