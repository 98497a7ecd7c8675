//! Many files and folders as input, `ilb validate`, and plans for a pull request.

use serde_json::{Value, json};

use crate::{
    repository::{Repository, entry},
    support::{lbaddr, run, run_with_input},
};

#[test]
fn folders_are_read_recursively_and_each_entry_goes_to_its_region() {
    let repository = Repository::new();
    repository.write("lb/orders.yaml", entry("orders", "ip: 10.128.0.50"));
    repository.write("lb/eu/deep/orders.YML", entry("orders", "region: europe-west1\nip: 10.132.0.50"));
    repository.write("lb/retired.yaml", "# name: retired\n");
    for skipped in ["lb/README.md", "lb/.draft.yaml", "lb/.git/config.json", "lb/orders.yaml~"] {
        repository.write(skipped, "not: [a balancer");
    }
    let billing = json!({"name": "billing", "project": "other", "ip": "10.9.0.50", "ports": [80], "backends": {"instances": []}});
    repository.write("more.json", billing.to_string());

    let applied = repository.lbaddr("ilb apply -f lb -f ./lb/orders.yaml");
    assert_eq!(applied.ok(), "europe-west1/orders 10.132.0.50\nus-central1/orders 10.128.0.50");
    assert!(
        applied.stderr.contains("europe-west1/orders: create forwarding rule orders: done"),
        "{applied:#?}"
    );
    let billing = &repository.lbaddr("ilb apply -f lb -f more.json -o json").json()[2];
    assert_eq!(
        json!(["name", "ips", "changed", "project", "region"].map(|field| &billing[field])),
        json!(["billing", ["10.9.0.50"], true, "other", "us-central1"])
    );

    let deleted = repository.lbaddr("ilb delete -f lb/eu -f more.json");
    assert_eq!(deleted.ok(), "demo/europe-west1/orders: deleted\nother/us-central1/billing: deleted");
    assert_eq!(repository.rules(), ["demo/us-central1/orders"]);
}

#[test]
fn entries_that_name_their_place_need_no_default() {
    let repository = Repository::new();
    let plan = |keys: &str| {
        repository.write("lb.yaml", entry("orders", keys));
        let mut command = repository.served.aim(lbaddr());
        command.env_remove("CLOUDSDK_CORE_PROJECT").env_remove("CLOUDSDK_COMPUTE_REGION");
        run(command.args(["ilb", "plan", "--prune", "--owner", "team", "-f"]).arg(repository.path("lb.yaml")))
    };
    plan("project: demo\nregion: europe-west1").ok();
    plan("project: demo").fails(2, &["no region is set"]);
}

#[test]
fn a_sweep_counts_only_the_entries_of_its_region_and_all_of_those() {
    let repository = Repository::new();
    repository.write("a.yaml", entry("orders", ""));
    repository.write("lb/b.yaml", entry("billing", ""));
    repository.write("lb/c.yaml", entry("search", ""));
    repository.lbaddr("ilb apply -f a.yaml -f lb --owner team").ok();
    repository.write("lb/c.yaml", entry("search", "region: europe-west1"));
    repository.lbaddr("sweep -f a.yaml -f lb --owner team --min-age 0s --yes").ok();
    assert_eq!(repository.rules(), ["demo/us-central1/billing", "demo/us-central1/orders"]);
}

#[test]
fn a_name_that_comes_twice_in_one_region_names_both_files() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("orders", ""));
    repository.write("lb/b.yaml", format!("# again\n{}", entry("orders", "region: us-central1")));
    for command in ["ilb validate", "ilb plan", "ilb apply", "ilb delete", "audit"] {
        let ran = repository.lbaddr(&format!("{command} -f lb"));
        ran.fails(2, &["b.yaml:2: load balancer orders is already defined at", "a.yaml:1"]);
    }
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[test]
fn validate_reports_every_mistake_of_every_file_and_needs_no_settings() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("orders", "ip: 10.0.0.300\nglobalAcess: true"));
    repository.write("lb/b.yaml", entry("billing", ""));
    repository.write("lb/c.json", "{\"name\": \"search\",\n");
    let validate = |arguments: &str| {
        run(lbaddr().current_dir(repository.path("lb")).args(["ilb", "validate"]).args(arguments.split(' ')))
    };
    let ran = validate("-f . -f gone.yaml");
    ran.fails(2, &["a.yaml:4: ", "a.yaml:5: ", "c.json:", "gone.yaml: cannot read it", "4 mistakes"]);
    assert_eq!(ran.stdout, "");

    let document: Value = serde_json::from_str(&validate("-f a.yaml -f b.yaml -o json").stdout).unwrap();
    assert_eq!(json!([document["balancers"], document["mistakes"][1]["line"]]), json!([1, 5]));
    assert_eq!(validate("-f b.yaml").ok(), "1 load balancer in 1 file, and no mistake");
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let file = entry("orders", "").replacen(' ', "\u{a0}", 1);
    run_with_input(lbaddr().args(["ilb", "validate", "-f", "-"]), file.as_bytes())
        .fails(2, &["<stdin>:1: it has a no-break space"]);
}

#[test]
fn the_schema_is_printed() {
    let schema = run(lbaddr().args(["ilb", "schema"])).json();
    assert_eq!(schema, lbaddr::ilb::SpecFile::schema());
}

#[test]
fn validate_finds_one_ip_in_two_entries_of_one_subnet() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("orders", "ip: 10.128.0.50\nowner: payments"));
    let validate = |keys: &str| {
        repository.write("lb/b.yaml", entry("billing", &format!("ip: 10.128.0.50\n{keys}")));
        repository.lbaddr("ilb validate -f lb")
    };
    for same in [
        "",
        "subnet: default",
        "project: other\nsubnet: projects/demo/regions/us-central1/subnetworks/default",
    ] {
        validate(same).fails(2, &["b.yaml:1: ip: orders has 10.128.0.50", "a.yaml:1"]);
    }
    for other in
        ["subnet: lab", "project: other", "region: europe-west1", "owner: platform\nmovedFrom: orders"]
    {
        validate(other).ok();
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_and_a_file_counts_once() {
    let repository = Repository::new();
    repository.write("lb/orders.yaml", entry("orders", ""));
    repository.write("elsewhere/billing.yaml", entry("billing", ""));
    for (target, link) in
        [("../elsewhere", "lb/team"), ("orders.yaml", "lb/again.yaml"), ("editor@host", "lb/.#lock")]
    {
        std::os::unix::fs::symlink(target, repository.path(link)).unwrap();
    }
    assert_eq!(repository.lbaddr("ilb validate -f lb").ok(), "2 load balancers in 2 files, and no mistake");
}

#[test]
fn a_json_plan_has_the_balancers_that_could_not_be_planned() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("broken", "address: nowhere"));
    repository.write("lb/b.yaml", entry("orders", ""));
    let ran = repository.lbaddr("ilb plan -f lb -o json");
    ran.fails(1, &["broken: address nowhere does not exist"]);
    let mut plans: Value = serde_json::from_str(&ran.stdout).unwrap();
    let error = plans[0]["error"].take();
    assert!(error.as_str().unwrap().starts_with("address nowhere does not exist"), "{error}");
    assert!(plans[0]["hint"].is_string());
    for field in ["ips", "givesUp", "steps"] {
        assert_eq!(plans[0][field], json!([]));
    }
    assert_eq!(
        json!([plans[0]["name"], plans[1]["name"], plans[1].get("error")]),
        json!(["broken", "orders", null])
    );
}

#[test]
fn a_markdown_plan_puts_cuts_and_lost_ips_first() {
    let repository = Repository::new();
    for (name, ip) in [("kept", 49), ("moved", 50), ("old", 51)] {
        repository.write(&format!("lb/{name}.yaml"), entry(name, &format!("ip: 10.128.0.{ip}")));
    }
    repository.lbaddr("ilb apply -f lb --owner team").ok();
    repository.write("lb/moved.yaml", entry("moved", "ip: 10.128.0.60"));
    repository.write("lb/broken.yaml", entry("broken", "address: nowhere"));
    repository.remove("lb/old.yaml");

    let ran = repository.lbaddr("ilb plan -f lb --owner team --prune -o markdown");
    assert_eq!(ran.status, Some(1));
    let mut rest = ran.stdout.as_str();
    for next in [
        "## Load balancers: 1 to change, 1 to prune, 1 failed, 1 up to date\n",
        "### Traffic that is cut, as asked\n\n- **moved**: ",
        "- **old**: all of its traffic, because it is pruned\n",
        "### IPs that are given up\n\n- **moved**: `10.128.0.50`",
        "- **old**: `10.128.0.51`",
        "### Could not be planned\n\n- **broken**: `address nowhere does not exist",
        "<details><summary>moved: ",
        "```diff\n+ create address",
    ] {
        rest = rest.split_once(next).unwrap_or_else(|| panic!("{next:?} is not next in {}", ran.stdout)).1;
    }
    repository.lbaddr("ilb apply -f lb -o markdown").fails(2, &["only `ilb plan`"]);
}

#[test]
fn a_markdown_plan_fits_a_comment_and_says_what_it_left_out() {
    let repository = Repository::new();
    let file = String::from_iter((0..120).map(|index| entry(&format!("lb-{index}"), "---")));
    let ran = repository.lbaddr_with_input("ilb plan -f - -o markdown", &file);
    let (page, shown) = (ran.ok(), ran.stdout.matches("</details>").count());
    assert!(ran.stdout.chars().count() <= 65_536 && page.starts_with("## Load balancers: 120 to change"));
    assert_eq!(page.matches("<details>").count(), shown);
    assert!(shown > 0 && page.contains(&format!("**{} of 120 are left out**", 120 - shown)), "{page}");
}
