//! Runs an `exec=` command and reads addresses from its output.

use std::{net::IpAddr, time::Duration};

use tokio::process::Command;

use super::source::{Host, HostName, parse_host};
use crate::{display, input, status::Diagnosis, subprocess};

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// An address, and the HTTP port if the command printed one.
pub type Found = (IpAddr, Option<u16>);

pub async fn run(words: &[String]) -> Result<Vec<Found>, Diagnosis> {
    let (program, arguments) = words.split_first().ok_or_else(|| Diagnosis::new("there is no command"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    let output = input::decode(&subprocess::output(command, TIME_LIMIT, false).await?);
    parse_output(subprocess::without_secrets(&output, arguments.iter().map(String::as_str)).as_bytes())
}

/// IP addresses between white space or commas, quoted or not.
pub fn parse_output(output: &[u8]) -> Result<Vec<Found>, Diagnosis> {
    let output = input::decode(output);
    let words = output.split(|c| input::is_blank(c) || c == ',').map(|word| word.trim_matches(['"', '\'']));
    let mut found = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let without_zone = word.split_once('%').map_or(word, |(address, _)| address);
        let Ok(Host { name: HostName::Ip(ip), port, .. }) = parse_host(without_zone) else {
            let cause = format!("the command printed `{}`", display::excerpt(word, 24));
            return Err(Diagnosis::new(cause).with_fix("it must print IP addresses only"));
        };
        found.push((ip, port));
    }
    found.sort_unstable();
    found.dedup();
    if found.is_empty() {
        return Err(Diagnosis::new("the command printed no address"));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str) -> Result<Vec<Found>, String> {
        run(&["sh", "-c", script, "secret_access_key=hunter2hunter2"].map(String::from))
            .await
            .map_err(|why| why.to_string())
    }

    #[test]
    fn output_is_read_as_commands_print_it() {
        let found = parse_output(b"\xef\xbb\xbf\"10.0.0.1 10.0.0.2:8501\" \r\n\r\n\xef\xbb\xbffe80::1%eth0,10.0.0.1\n")
            .unwrap();
        let expected = [("10.0.0.1", None), ("10.0.0.2", Some(8501)), ("fe80::1", None)];
        assert_eq!(found, expected.map(|(ip, port)| (ip.parse().unwrap(), port)));
    }

    #[tokio::test]
    async fn a_failure_shows_its_status_and_stderr_but_no_secret() {
        let error = shell("echo denied $0 >&2; exit 3").await.unwrap_err();
        assert!(error.contains("status: 3"), "{error}");
        assert!(error.contains("denied"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }

    #[tokio::test]
    async fn endless_output_is_cut_off() {
        assert!(shell("exec yes 10.0.0.1").await.unwrap_err().contains("1 MiB"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hanging_command_is_stopped() {
        assert!(shell("exec sleep 1000").await.unwrap_err().contains("stopped after 30s"));
    }
}
