//! A cluster that only a proxy can reach.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
};

use serde_json::{Value, json};

use super::rig::{Replica, Rig};
use crate::support::run;

/// A name in the API server's certificate, which only the proxy resolves.
const HOST: &str = "kubernetes.default.svc";

/// Tunnels every `CONNECT` to `target`. Returns its URL, and the request lines that it gets.
fn start_proxy(target: SocketAddr) -> (String, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            if log.send(head.into_iter().next().unwrap_or_default()).is_err() {
                return;
            }
            let server = TcpStream::connect(target).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    (url, requests)
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_controller_and_an_audit_reach_the_cluster_through_a_proxy() {
    let rig = Rig::start(&[]);
    let mut config: Value = serde_json::from_slice(&fs::read(&rig.account).unwrap()).unwrap();
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let (proxy, requests) = start_proxy(server.as_str().unwrap()["https://".len()..].parse().unwrap());
    let was_used = || {
        let lines = Vec::from_iter(requests.try_iter());
        !lines.is_empty() && lines.iter().all(|line| line.starts_with(&format!("CONNECT {HOST}:443 ")))
    };
    *server = format!("https://{HOST}").into();
    fs::write(&rig.account, config.to_string()).unwrap();

    let mut controller = rig.command(&[]);
    controller.env("HTTPS_PROXY", &proxy).env("NO_PROXY", "example.com,10.0.0.0/8");
    let replica = Replica::start(controller);
    rig.create("cart", json!({}));
    rig.served("cart");
    replica.stop();
    assert!(was_used());

    config["clusters"][0]["cluster"]["proxy-url"] = proxy.into();
    fs::write(&rig.account, config.to_string()).unwrap();
    run(&mut rig.subcommand("audit", &rig.account)).ok();
    assert!(was_used());
}
