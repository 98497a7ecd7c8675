//! Runs docs/fleet.md.

use std::{env, path::Path, process::Command};

use crate::{
    cloud::ServedCloud,
    google_tools::Gcloud,
    support::{LBADDR, page, run},
};

/// Runs each block of commands, and looks in what it prints for each line of the block of text after it.
#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn the_fleet_pages_commands_print_what_it_shows() {
    let served = ServedCloud::start();
    let confined = Gcloud::new(&served);
    let (gcloud, folder) = (confined.command(), tempfile::tempdir().unwrap());
    let programs = env::var_os("PATH").unwrap();
    let path = Path::new(LBADDR).parent().map(Path::to_owned).into_iter().chain(env::split_paths(&programs));
    let path = env::join_paths(path).unwrap();

    let page = page("docs/fleet.md");
    let (mut printed, mut checked) = (String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                let mut shell = Command::new("sh");
                shell.env_clear().envs(gcloud.get_envs().filter_map(|(name, value)| Some((name, value?))));
                printed =
                    run(shell.env("PATH", &path).current_dir(&folder).args(["-ec", commands])).ok().into();
            }
            (_, shown) => {
                for line in shown.lines().filter(|line| *line != "…") {
                    assert!(printed.contains(line.trim_end_matches('…')), "{line:?} is not in:\n{printed}");
                    checked += 1;
                }
            }
        }
    }
    assert!(checked >= 10, "the page shows only {checked} lines");
}
