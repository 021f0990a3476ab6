//! Ports that nobody else takes between now and a server's start, or its restart.
//!
//! They lie below the kernel's ephemeral range. A process claims a block by listening on the
//! block's first port until it ends, and hands out each of the others once.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;

use parking_lot::Mutex;

const RANGE: Range<u16> = 21_000..32_000;
const BLOCK: u16 = 100;

struct Claims {
    locks: Vec<TcpListener>,
    unused: Range<u16>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { locks: Vec::new(), unused: 0..0 });

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock();
    loop {
        match claims.unused.next() {
            // A probe that listened could leak into a child that another thread is starting.
            Some(port) if TcpStream::connect(loopback(port)).is_err() => return port,
            Some(_) => {}
            None => claims.take_block(),
        }
    }
}

impl Claims {
    fn take_block(&mut self) {
        let mut starts: Vec<u16> = RANGE.step_by(BLOCK.into()).collect();
        // The servers of a run that has just ended may still be dying on its ports.
        fastrand::shuffle(&mut starts);
        let (start, lock) = starts
            .into_iter()
            .find_map(|start| Some((start, TcpListener::bind(loopback(start)).ok()?)))
            .expect("a free block of ports");
        self.locks.push(lock);
        self.unused = start + 1..start + BLOCK;
    }
}
