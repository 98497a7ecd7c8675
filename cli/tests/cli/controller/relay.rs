//! Stands between a command and the API server, to see its requests and to hold one of them.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Stdio},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use serde_json::json;

use super::rig::{Rig, eventually};
use crate::loopback::free_ports;

/// It needs plain HTTP, so `kubectl proxy` is behind it.
pub(crate) struct Relay {
    pub kubeconfig: PathBuf,
    proxy: Child,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    /// Each method and path.
    requests: Vec<String>,
    /// Which write is held, counting from 1.
    hold: Option<usize>,
    drops_held: bool,
    is_holding: bool,
}

pub(crate) fn is_write(request: &str) -> bool {
    request.starts_with("PATCH ") && !request.contains("dryRun")
}

impl Relay {
    pub(crate) fn start(rig: &Rig) -> Self {
        let ([port], mut proxy) = (free_ports(), rig.server.kubectl());
        proxy.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let kubeconfig = rig.account.with_file_name("relay.kubeconfig");
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let proxy = proxy.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let relay = Self { kubeconfig, proxy, shared: Arc::default() };
        eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok(), |is_up| *is_up);

        let shared = relay.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, shared) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), shared.clone());
                let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut replies, &mut back).and_then(|_| back.shutdown(Shutdown::Both))
                });
                thread::spawn(move || {
                    forward(client, &server, &shared).and_then(|()| server.shutdown(Shutdown::Both))
                });
            }
        });
        relay
    }

    /// Forgets earlier requests.
    pub(crate) fn hold_write(&self, number: usize) {
        *self.shared.0.lock().unwrap() = State { hold: Some(number), ..State::default() };
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.shared.0.lock().unwrap().is_holding
    }

    /// Sends the held write on; or else breaks its connection.
    pub(crate) fn release(&self, is_sent: bool) {
        let mut state = self.shared.0.lock().unwrap();
        (state.hold, state.drops_held) = (None, !is_sent);
        drop(state);
        self.shared.1.notify_all();
        eventually(|| self.is_holding(), |is_holding| !is_holding);
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.shared.0.lock().unwrap().requests.clone()
    }
}

/// A client waits for each reply, so a request starts a read.
fn forward(
    mut client: TcpStream,
    mut server: &TcpStream,
    (state, released): &(Mutex<State>, Condvar),
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = client.read(&mut buffer).unwrap_or(0);
        if length == 0 {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&buffer[..length]);
        if let Some((request, _)) = text.split_once(" HTTP/1.1\r\n") {
            let mut state = state.lock().unwrap();
            state.requests.push(request.into());
            let writes = state.requests.iter().filter(|request| is_write(request)).count();
            if is_write(request) && state.hold == Some(writes) {
                state.is_holding = true;
                state = released.wait_while(state, |state| state.hold.is_some()).unwrap();
                state.is_holding = false;
                if state.drops_held {
                    return Ok(());
                }
            }
        }
        server.write_all(&buffer[..length])?;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.proxy.kill();
        let _ = self.proxy.wait();
    }
}
