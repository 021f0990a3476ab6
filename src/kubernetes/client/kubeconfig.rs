//! Finds and reads the kubeconfig.

use std::{
    env,
    path::{Path, PathBuf},
};

use http::Uri;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{input, status::Diagnosis};

/// Where the client's settings come from. It can be asked again, for credentials that have been replaced since.
pub struct ConfigSource {
    /// Empty in a pod.
    files: Vec<PathBuf>,
    first: Kubeconfig,
}

impl ConfigSource {
    /// Takes the given file, else `KUBECONFIG`, else the home folder's file, else the pod's own account.
    pub fn find(file: Option<&Path>) -> Result<Self, Diagnosis> {
        let files = file.map_or_else(default_files, |file| vec![file.to_owned()]);
        Ok(Self { first: merge(&files)?, files })
    }

    pub fn is_in_cluster(&self) -> bool {
        self.files.is_empty()
    }

    pub async fn config(&self) -> Result<Config, Diagnosis> {
        if self.is_in_cluster() {
            return Config::incluster().map_err(|error| {
                Diagnosis::new(format!("there is no kubeconfig, and this is no pod ({error})"))
                    .with_fix("set -kubeconfig or KUBECONFIG")
            });
        }
        let first = self.resolve(self.first.clone()).await?;
        // A pipe can't be read again, and a file may be in the middle of being replaced.
        let again = self.files.iter().all(|file| file.is_file()).then(|| merge(&self.files).ok()).flatten();
        let Some(again) = again else { return Ok(first) };
        // Somebody who switches their context must not take the sync along to another cluster.
        let again = self.resolve(Kubeconfig { current_context: self.first.current_context.clone(), ..again }).await;
        Ok(again.ok().filter(|again| again.cluster_url == first.cluster_url).unwrap_or(first))
    }

    async fn resolve(&self, kubeconfig: Kubeconfig) -> Result<Config, Diagnosis> {
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(|error| unusable(&self.files[0], &error.to_string()))?;
        config.proxy_url = config.proxy_url.map(checked_proxy).transpose()?;
        Ok(config)
    }
}

/// kubectl takes a proxy without a scheme. kube doesn't, and its error would print the password.
fn checked_proxy(proxy: Uri) -> Result<Uri, Diagnosis> {
    let proxy = if proxy.scheme().is_some() { Some(proxy) } else { format!("http://{proxy}").parse().ok() };
    proxy.filter(|proxy| matches!(proxy.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"))).ok_or_else(|| {
        Diagnosis::new("the proxy for Kubernetes has an unknown scheme")
            .with_fix("start HTTPS_PROXY, or the kubeconfig's proxy-url, with http://, https:// or socks5://")
    })
}

fn merge(files: &[PathBuf]) -> Result<Kubeconfig, Diagnosis> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        merged.merge(read(file)?).map_err(|error| unusable(file, &error.to_string()))
    })
}

fn default_files() -> Vec<PathBuf> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    match listed {
        Some(list) => env::split_paths(&list).filter(|file| file.exists()).collect(),
        None => {
            env::home_dir().map(|home| home.join(".kube/config")).into_iter().filter(|file| file.exists()).collect()
        }
    }
}

fn read(file: &Path) -> Result<Kubeconfig, Diagnosis> {
    // `read_from` has no size limit, can't read a pipe twice, refuses a stray byte and panics on half a UTF-16 unit.
    let text = input::read_file(file).map_err(|error| unusable(file, &error.to_string()))?;
    let is_plain = file.is_file() && !text.contains(char::REPLACEMENT_CHARACTER);
    let config = if is_plain { Kubeconfig::read_from(file) } else { Kubeconfig::from_yaml(&text) };
    // The parser's own message can quote the file, and with it a key.
    config.map_err(|error| {
        let location = if let KubeconfigError::Parse(error) = error { error.location() } else { None };
        let place = location.map(|at| format!(" (line {}, column {})", at.line(), at.column())).unwrap_or_default();
        unusable(file, &format!("it is not a kubeconfig in YAML or JSON{place}"))
    })
}

fn unusable(file: &Path, why: &str) -> Diagnosis {
    Diagnosis::new(format!("the kubeconfig {} is unusable: {why}", file.display()))
        .with_fix("check it with `kubectl --kubeconfig`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_names_its_line_and_quotes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        for (content, line) in [
            ("kind: Config\nusers:\n- name: me\n  user:\n    token: hunter2: more\n", 5),
            ("\u{feff}\r\n\r\nkind: Config\r\nusers: hunter2\r\n", 4),
            ("{\"kind\": \"Config\",\n \"users\": [\"hunter2\"}\n", 2),
        ] {
            let file = folder.path().join("config");
            std::fs::write(&file, content).unwrap();
            let message = read(&file).unwrap_err().to_string();
            assert!(message.contains(&format!("(line {line}, ")), "{message}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
