//! The gRPC API of Consul 1.14 and later, for a server that is older. It answers from that
//! server's HTTP API, so it fails and recovers with it.

mod messages;
mod methods;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use futures::{Stream, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::sync::mpsc;

use self::methods::Call;
use super::listener::{Handshake, Listener};
use crate::{Http, Identity};

/// A compression flag and a length come before each message.
const PREFIX_LENGTH: usize = 5;

#[derive(Clone, Copy)]
enum Code {
    Ok = 0,
    InvalidArgument = 3,
    PermissionDenied = 7,
    FailedPrecondition = 9,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

pub struct FakeGrpc {
    _listener: Listener,
}

impl FakeGrpc {
    pub fn start(address: SocketAddr, identity: Option<&Identity>, server: Http) -> Self {
        let handshake = Handshake::new(identity);
        let listener = Listener::start(address, move |stream| {
            let (handshake, server) = (handshake.clone(), server.clone());
            let service = service_fn(move |request| answer(request, server.clone()));
            async move {
                if let Some(stream) = handshake.accept(stream).await {
                    let builder = http2::Builder::new(TokioExecutor::new());
                    builder.serve_connection(TokioIo::new(stream), service).await.ok();
                }
            }
        });
        Self { _listener: listener }
    }
}

async fn answer(
    request: Request<Incoming>,
    server: Http,
) -> hyper::Result<Response<StreamBody<impl Stream<Item = Result<Frame<Bytes>, Infallible>>>>> {
    let (head, body) = request.into_parts();
    let message = body.collect().await?.to_bytes().slice(PREFIX_LENGTH..);
    let token = head.headers.get("x-consul-token").and_then(|token| token.to_str().ok());
    let (frames, mut receiver) = mpsc::unbounded_channel();
    let call = Call { server, token: token.unwrap_or_default().to_owned(), message, frames };
    tokio::task::spawn_blocking(move || {
        let code = call.run(head.uri.path()).err().unwrap_or(Code::Ok);
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", (code as u16).into());
        call.frames.send(Frame::trailers(trailers)).ok();
    });
    let frames = stream::poll_fn(move |context| receiver.poll_recv(context).map(|frame| frame.map(Ok)));
    let response = Response::builder().header("content-type", "application/grpc");
    Ok(response.body(StreamBody::new(frames)).expect("a valid header"))
}

fn framed(message: &impl Message) -> Bytes {
    let length = u32::try_from(message.encoded_len()).expect("a small message");
    [&[0], &length.to_be_bytes()[..], &message.encode_to_vec()].concat().into()
}
