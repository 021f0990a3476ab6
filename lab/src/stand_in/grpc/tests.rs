//! Replies recorded from Consul 1.16.4. With `CONSUL_BIN` the same calls go to a real server.

use std::fmt::Write;

use http_body_util::Full;
use hyper::client::conn::http2::handshake;
use serde_json::json;
use tokio::net::TcpStream;

use super::messages::{Login, Logout};
use super::methods::{FEATURES, LOGIN, LOGOUT, WATCH_SERVERS};
use super::*;
use crate::stand_in::listener::RUNTIME;
use crate::{Consul, ConsulOptions, loopback};

const SERVER_ID: &str = "1cca31c4-933d-7c68-0913-efc8b1256320";
const ONE_SERVER: &str = "0a390a2431636361333163342d393333642d376336382d303931332d65666338623132353633323012093132372e302e302e311a06312e31362e34";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").unwrap();
        hex
    })
}

/// The first message in hex, or the status.
fn call(consul: &Consul, path: &str, token: &str, message: &impl Message) -> String {
    let address = loopback(consul.ports.grpc);
    let request = Request::post(format!("http://{address}{path}"))
        .header("content-type", "application/grpc")
        .header("x-consul-token", token)
        .body(Full::new(framed(message)));
    let status = |headers: &HeaderMap| Some(format!("status {}", headers.get("grpc-status")?.to_str().ok()?));
    RUNTIME.block_on(async {
        let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let (mut client, connection) = handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let mut response = client.send_request(request.unwrap()).await.unwrap();
        if let Some(status) = status(response.headers()) {
            return status;
        }
        match response.frame().await.unwrap().unwrap().into_data() {
            Ok(data) => hex(&data[PREFIX_LENGTH..]),
            Err(frame) => status(frame.trailers_ref().unwrap()).unwrap(),
        }
    })
}

#[test]
fn the_server_list_is_encoded_as_consul_encodes_it() {
    let [id, address, version] = [SERVER_ID, "127.0.0.1", "1.16.4"].map(str::to_owned);
    let list = messages::ServerList { servers: vec![messages::Server { id, address, version }] };
    assert_eq!(hex(&list.encode_to_vec()), ONE_SERVER);
}

#[test]
fn calls_get_the_recorded_replies() {
    let options = ConsulOptions { config: json!({"node_id": SERVER_ID}), ..ConsulOptions::in_memory() };
    let consul = Consul::start(options.with_acl().with_grpc_api());
    let token = consul.root_token.clone();

    let id_and_address = &ONE_SERVER[4..ONE_SERVER.len() - 14];
    let version = hex(Consul::version().as_bytes());
    let servers = call(&consul, WATCH_SERVERS, &token, &());
    assert!(servers.contains(id_and_address), "{servers}");
    assert!(servers.ends_with(&version), "{servers}");
    assert_eq!(call(&consul, WATCH_SERVERS, "", &()), "status 16");
    assert_eq!(call(&consul, FEATURES, &token, &()), "0a04080110010a04080210010a04080310010a020804");
    let login = Login { auth_method: "unknown".into(), bearer_token: "any".into(), ..Login::default() };
    assert_eq!(call(&consul, LOGIN, "", &login), "status 3");
    assert_eq!(call(&consul, LOGOUT, "", &Logout { token }), "status 7");
}
