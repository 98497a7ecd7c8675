//! Which VMs a balancer may pick for a new connection.

use lbaddr::compute::{BackendService, Ratio, Scope, Spillover};

use super::report::Member;

/// Sets `is_eligible`. `zone` is the client's, if it is a VM.
pub(super) fn mark(members: &mut [Member], service: &BackendService, zone: Option<&Scope>) {
    let count = |members: &[Member], is_counted: &dyn Fn(&Member) -> bool| {
        members.iter().filter(|member| !member.is_draining && is_counted(member)).count()
    };
    let primaries = count(members, &|member| !member.is_failover);
    let healthy_primaries = count(members, &|member| !member.is_failover && member.is_healthy);
    let healthy_failovers = count(members, &|member| member.is_failover && member.is_healthy);
    let policy = &service.failover_policy;
    let fails_over = healthy_failovers > 0 && !is_enough(healthy_primaries, primaries, policy.failover_ratio);
    let fails_open = healthy_primaries + healthy_failovers == 0;
    if fails_open && policy.drop_traffic_if_unhealthy {
        return;
    }
    let is_active = |member: &Member| !member.is_draining && member.is_failover == fails_over;
    for member in members.iter_mut() {
        member.is_eligible = is_active(member) && (member.is_healthy || fails_open);
    }

    let affinity = &service.traffic_policy.zonal_affinity;
    let is_near = |member: &Member| is_active(member) && Some(member.vm.scope()) == zone;
    let (near, eligible_near) =
        (count(members, &is_near), count(members, &|member| is_near(member) && member.is_eligible));
    let stays = match affinity.spillover {
        Spillover::StayWithinZone => near > 0,
        Spillover::SpillCrossZone => is_enough(eligible_near, near, affinity.spillover_ratio),
        _ => false,
    };
    if stays {
        for member in members {
            member.is_eligible = is_near(member) && (member.is_eligible || eligible_near == 0);
        }
    }
}

fn is_enough(healthy: usize, all: usize, least: Ratio) -> bool {
    healthy > 0 && Ratio::try_from(healthy as f64 / all as f64).is_ok_and(|share| share >= least)
}
