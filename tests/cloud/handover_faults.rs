//! Each fault at each write of an adoption, a move and an abandon.

use lbaddr_fakes::Fault;

use crate::{
    handover::{Command, Handover, Holder, Start},
    support::*,
    wish::ORDERS,
};

const OLD: Holder = Holder { owner: "us", name: "old" };

async fn with_each_fault(start: Start, command: Command) {
    let mut undisturbed = Handover::new(start).await;
    undisturbed.agree_to(command).await;
    undisturbed.run(command, ORDERS.instances).await.unwrap();
    let calls = undisturbed.cloud.calls();
    assert!(calls.iter().any(|call| call.is_write()));
    for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.is_write()) {
        for fault in Fault::ALL {
            println!("{fault:?} at {call}");
            let mut handover = Handover::new(start).await;
            handover.agree_to(command).await;
            handover.cloud.fail_call(index, fault.clone());
            unless_it_hangs(handover.run(command, ORDERS.instances)).await;
            assert!(handover.cloud.calls()[index].fault.is_some());
            handover.cloud.settle();
            handover.assert_one_deleter_at_most().await;
            if let Some(holder) = handover.finish(command, ORDERS.instances).await {
                handover.delete(holder).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_adoption_on_an_ephemeral_ip_survives_each_fault() {
    with_each_fault(Start::StrangersOnAnEphemeralIp, Command::Adopt(OLD)).await;
}

#[tokio::test(start_paused = true)]
async fn an_adoption_on_the_users_address_survives_each_fault() {
    with_each_fault(Start::StrangersOnAReservedIp, Command::Adopt(OLD)).await;
}

#[tokio::test(start_paused = true)]
async fn a_rename_survives_each_fault() {
    with_each_fault(Start::Ours(OLD), Command::Move { from: OLD, to: Holder { name: "new", ..OLD } }).await;
}

#[tokio::test(start_paused = true)]
async fn a_move_to_another_owner_survives_each_fault() {
    with_each_fault(Start::Ours(OLD), Command::Move { from: OLD, to: Holder { owner: "them", ..OLD } }).await;
}

#[tokio::test(start_paused = true)]
async fn an_abandon_survives_each_fault() {
    with_each_fault(Start::Ours(OLD), Command::Abandon(OLD)).await;
}
