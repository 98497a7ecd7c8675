//! A cluster that only a proxy can reach, and a user who signs in with OIDC.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
};

use serde_json::{Value, json};

use super::rig::{Replica, Rig};
use crate::support::run;

/// A name in the API server's certificate, which only the proxy resolves.
const HOST: &str = "kubernetes.default.svc";

/// Each greets a client, and returns the host and port that it asks for.
type Handshake = fn(&mut TcpStream) -> String;

fn http(client: &mut TcpStream) -> String {
    let lines = BufReader::new(&*client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    head[0].strip_prefix("CONNECT ").unwrap().split(' ').next().unwrap().into()
}

fn socks5(client: &mut TcpStream) -> String {
    let read = |count: u8| {
        let mut bytes = vec![0; count.into()];
        (&*client).read_exact(&mut bytes).unwrap();
        bytes
    };
    let _methods = read(read(2)[1]);
    (&*client).write_all(&[5, 0]).unwrap();
    let (host, port) = (read(read(5)[4]), read(2));
    client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).unwrap();
    format!("{}:{}", String::from_utf8(host).unwrap(), u16::from_be_bytes([port[0], port[1]]))
}

/// Tunnels every connection to `target`. Returns its address, and what each client has asked for.
fn start_proxy(handshake: Handshake, target: SocketAddr) -> (SocketAddr, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if log.send(handshake(&mut client)).is_err() {
                return;
            }
            let server = TcpStream::connect(target).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    (address, requests)
}

#[track_caller]
fn assert_used(requests: &Receiver<String>) {
    assert_eq!(BTreeSet::from_iter(requests.try_iter()), [format!("{HOST}:443")].into());
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_controller_and_an_audit_reach_the_cluster_through_a_proxy() {
    let rig = Rig::start(&[]);
    let mut config: Value = serde_json::from_slice(&fs::read(&rig.account).unwrap()).unwrap();
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let target = server.as_str().unwrap()["https://".len()..].parse().unwrap();
    let (proxy, requests) = start_proxy(http, target);
    *server = format!("https://{HOST}").into();
    fs::write(&rig.account, config.to_string()).unwrap();

    let mut controller = rig.command(&[]);
    controller.env("HTTPS_PROXY", format!("http://{proxy}")).env("NO_PROXY", "example.com,10.0.0.0/8");
    let replica = Replica::start(controller);
    rig.create("cart", json!({}));
    rig.served("cart");
    replica.stop();
    assert_used(&requests);

    let user = &mut config["users"][0]["user"];
    *user = json!({"auth-provider": {"name": "oidc", "config": {"id-token": user["token"]}}});
    for (scheme, handshake) in [("http", http as Handshake), ("socks5", socks5)] {
        let (proxy, requests) = start_proxy(handshake, target);
        config["clusters"][0]["cluster"]["proxy-url"] = format!("{scheme}://{proxy}").into();
        fs::write(&rig.account, config.to_string()).unwrap();
        run(&mut rig.subcommand("audit", &rig.account)).ok();
        assert_used(&requests);
    }
}
