//! What it costs to read before deciding, counted on the wire.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use lbaddr::{
    AddressManager,
    compute::{Client, RateLimit},
    ilb::{Provisioner, Spec},
};
use lbaddr_fakes::FakeCloud;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

/// A client of `server`, and the number of bytes that it has been sent.
pub(crate) async fn counting_client(server: SocketAddr) -> (Client, Arc<AtomicUsize>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let endpoint = parse(&format!("http://{}/compute/v1/", listener.local_addr().unwrap()));
    let count = Arc::<AtomicUsize>::default();
    let counter = count.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut requests, mut to_client) = client.into_split();
            let (mut replies, mut to_server) = TcpStream::connect(server).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_server).await });
            let counter = counter.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                    counter.fetch_add(length, Relaxed);
                    to_client.write_all(&buffer[..length]).await.ok();
                }
            });
        }
    });
    (Client::builder().endpoint(endpoint).rate_limit(RateLimit::unlimited()).build().unwrap(), count)
}

/// Asserts that a check of the first `checked` balancers reads about as much among 200 as among 20.
async fn assert_cost_is_flat(checked: usize, shape: Wish, name: fn(usize) -> String) {
    let specs: Vec<Spec> = (0..200).map(|index| Wish { name: name(index).leak(), ..shape }.spec()).collect();
    let cloud = FakeCloud::new();
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let (client, bytes) = counting_client(emulator.address()).await;
    let over_http = Provisioner::builder(Arc::new(client), cloud.region()).build();
    let mut read = Vec::new();
    for added in [&specs[..20], &specs[20..]] {
        assert!(provisioner(&cloud).build().ensure_all(added).await.iter().all(Result::is_ok));
        let results = without_writes(&cloud, over_http.ensure_all(&specs[..checked])).await;
        assert!(results.iter().all(Result::is_ok));
        read.push(bytes.swap(0, Relaxed));
    }
    println!("{} bytes among 20, and {} among 200", read[0], read[1]);
    assert!(read[0] > 1000 && 2 * read[1] < 3 * read[0]);
}

#[tokio::test]
async fn checking_a_balancer_reads_no_more_among_many_with_long_names_that_start_alike() {
    let name = |index| format!("payments-production-us-central1-ledger-api-{index:03}");
    assert_eq!(name(0).len(), 46);
    assert_cost_is_flat(1, ORDERS, name).await;
}

#[tokio::test]
async fn checking_a_balancer_reads_no_more_among_many_whose_names_start_with_its_own() {
    let name = |index| if index == 0 { "web".into() } else { format!("web-{index}") };
    assert_cost_is_flat(1, ORDERS, name).await;
}

#[tokio::test]
async fn checking_a_dual_stack_balancer_reads_no_more_among_many() {
    assert_cost_is_flat(1, Wish { families: &["IPv4", "IPv6"], ..ORDERS }, |index| format!("lb-{index:03}"))
        .await;
}

#[tokio::test]
async fn checking_a_file_of_six_reads_no_more_among_many() {
    assert_cost_is_flat(6, ORDERS, |index| format!("lb-{index:03}")).await;
}

#[tokio::test]
async fn a_hold_takes_seven_requests_at_most_a_repeat_two_and_a_release_eight() {
    let cloud = FakeCloud::new();
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let picked = AddressManager::builder(Arc::new(emulator.client().unwrap()), cloud.region(), parse("cart"));
    let assert_spent = |most: usize| {
        assert!((1..=most).contains(&cloud.calls().len()), "{:#?}", cloud.calls());
        cloud.clear_calls();
    };
    for hold in [picked.clone(), picked.ip(ip("10.128.0.50"))].map(|hold| hold.build().unwrap()) {
        hold.hold().await.unwrap();
        assert_spent(7);
        hold.hold().await.unwrap();
        assert_spent(2);
        hold.release().await.unwrap();
        assert_spent(8);
    }
}
