//! Each fault at each write of an adoption, a move and an abandon.

use lbaddr_fakes::Call;

use crate::{
    each_fault::each_fault_at,
    handover::{Command, Handover, Holder, Start},
    wish::ORDERS,
};

const OLD: Holder = Holder { owner: "us", name: "old" };

async fn with_each_fault(start: Start, command: Command) {
    let mut start = Handover::new(start).await;
    start.agree_to(command).await;
    let finish = async |mut handover: Handover, _| {
        handover.cloud.settle();
        handover.assert_one_deleter_at_most().await;
        if let Some(holder) = handover.finish(command, ORDERS.instances).await {
            handover.delete(holder).await;
        }
    };
    let run = async |handover: &mut Handover| handover.run(command, ORDERS.instances).await;
    each_fault_at(Call::is_write, async || start.fork(), run, finish).await;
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
