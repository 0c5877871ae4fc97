use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;

use tokio::net::TcpSocket;

use crate::process::os;

/// Below the ephemeral ranges of Linux and macOS, so no client takes a port while its server is down.
const RANGE: Range<u16> = 20_000..30_000;

/// A loopback port that no other user of the harness gets until this is dropped. Displays as its number.
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    /// Picks a port on which nothing listens.
    pub fn reserve() -> Self {
        // Not under TMPDIR, which can differ between processes that share the ports.
        let locks = PathBuf::from(format!("/tmp/unstale-ports-{}", os::user_id()));
        fs::create_dir_all(&locks).expect("create the folder of port locks");
        RANGE
            .map(|_| fastrand::u16(RANGE))
            .find_map(|number| {
                let lock = File::create(locks.join(number.to_string())).expect("create a port's lock");
                lock.try_lock().ok()?;
                // Bound but not listening: a child being forked holds a copy of the socket for a moment,
                // and a listening one would then keep the server from binding.
                let trial = TcpSocket::new_v4().expect("create a socket");
                trial.set_reuseaddr(true).expect("set SO_REUSEADDR");
                trial.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
                Some(Self { number, _lock: lock })
            })
            .expect("find a free port")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:NUMBER`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{self}")
    }

    /// Listens at once, in a form that tokio can take over.
    pub(crate) fn listen(&self) -> TcpListener {
        let listener = TcpListener::bind(self.address()).expect("listen on a reserved port");
        listener.set_nonblocking(true).expect("make a listener non-blocking");
        listener
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
