//! `ilb plan`.

use std::path::PathBuf;

use clap::Args;
use lbaddr::ilb::{Action, Plan, Spec, Step};

use super::{batch::sort_out, provisioner::provisioner};
use crate::{
    failure::{Outcome, pending_if},
    input::parse_file,
    options::Options,
    output::{self, spaced},
};

#[derive(Args)]
pub(crate) struct PlanArgs {
    /// The load balancer file, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Exit with 3 if there is anything to write
    #[arg(long)]
    exit_code: bool,
}

impl PlanArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let specs = parse_file(&self.file, Spec::parse).await?;
        let results = provisioner(options)?.build().plan_all(&specs).await;
        let (plans, failed) = sort_out(specs.iter().map(Spec::id), results);
        output::result(options, &plans, || plans.iter().flat_map(plan_lines))?;
        Ok(failed.unwrap_or(pending_if(self.exit_code && !plans.iter().all(Plan::is_empty))))
    }
}

fn plan_lines(plan: &Plan) -> Vec<String> {
    let mut heading = match plan.steps.len() {
        0 => format!("{}: up to date on {}", plan.name, spaced(&plan.ips)),
        1 => format!("{}: 1 step", plan.name),
        steps => format!("{}: {steps} steps", plan.name),
    };
    if !plan.gives_up.is_empty() {
        heading += &format!("; gives up {}, so apply needs --replace", spaced(&plan.gives_up));
    }
    [heading].into_iter().chain(plan.steps.iter().flat_map(step_lines)).collect()
}

fn step_lines(step: &Step) -> Vec<String> {
    let sign = match step.action {
        Action::Create => '+',
        Action::Delete => '-',
        _ => '~',
    };
    let interrupts = if step.interrupts_traffic { "  [interrupts traffic]" } else { "" };
    let moves = if step.changes_ip { "  [changes the IP]" } else { "" };
    let changes = step.changes.iter().map(|change| format!("      {change}"));
    [format!("  {sign} {step}{interrupts}{moves}")].into_iter().chain(changes).collect()
}
