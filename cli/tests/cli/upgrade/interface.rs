//! Subcommands, flags, exit statuses and JSON fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Binary::{self, Current, Released},
    LAST, Release,
};
use crate::{
    cloud::ServedCloud,
    range::scratch_store,
    range_resize::node_port_manifest,
    support::{Ran, lbaddr},
};

fn help(binary: Binary, command: &str) -> String {
    binary.run_like(lbaddr(), &format!("{command} -h"), "").ok().to_owned()
}

fn subcommands(help: &str) -> Vec<&str> {
    let section =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = section.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).collect()
}

/// Each spelling of each flag, with whether it takes a value.
fn flags(help: &str) -> BTreeSet<(String, bool)> {
    let definitions = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let spellings = |line| {
        let definition = str::trim_start(line).split("  ").next().unwrap();
        let names = definition.split([' ', ',', '.']).filter(|word| word.starts_with('-'));
        names.map(move |name| (name.to_owned(), definition.contains('<')))
    };
    definitions.flat_map(spellings).collect()
}

fn possible_values(help: &str) -> BTreeSet<String> {
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    let lists = help.split("[possible values: ").skip(1).filter_map(|rest| rest.split(']').next());
    lists.flat_map(|list| list.split(", ")).map(String::from).collect()
}

/// What a subcommand's help shows.
#[derive(Serialize, Deserialize)]
struct Usage {
    command: String,
    flags: BTreeSet<(String, bool)>,
    values: BTreeSet<String>,
}

/// That of `command`, and of each subcommand below it.
fn released_usages(command: &str) -> Vec<Usage> {
    let help = help(Released, command);
    let own = Usage { command: command.trim().into(), flags: flags(&help), values: possible_values(&help) };
    let below = subcommands(&help).into_iter().flat_map(|name| released_usages(&format!("{command} {name}")));
    [own].into_iter().chain(below).collect()
}

#[test]
#[ignore = "records a release; run scripts/record-release"]
fn record_release() {
    // Each release has passed these tests against the one before it.
    if Release::being_recorded() == LAST {
        LAST.save("flags.jsonl", released_usages(""));
        let answers = session(Released).into_iter();
        LAST.save("fields.jsonl", answers.map(|(arguments, ran)| (arguments, ran.status, fields_of(&ran))));
    }
}

#[test]
fn no_subcommand_or_flag_has_gone() {
    let usages = LAST.load::<Usage>("flags.jsonl");
    assert!(usages.iter().map(|usage| usage.flags.len()).sum::<usize>() > 400, "the help was not understood");
    for Usage { command, flags: before, values } in &usages {
        let now = help(Current, command);
        // A flag may be hidden from the help, so the parser has the last word.
        for (flag, takes_value) in before - &flags(&now) {
            let ran = Current.run_like(lbaddr(), &format!("{command} {flag} -h"), "");
            let is_kept =
                if takes_value { ran.stderr.contains("a value is required") } else { ran.status == Some(0) };
            assert!(is_kept, "`lbaddr {command} {flag}` has gone or changed: {}", ran.stderr);
        }
        assert_eq!(values - &possible_values(&now), BTreeSet::new(), "lbaddr {command}");
    }
    // Aliases are not among the definitions.
    for aliased in ["service apply --filename a", "range status --key-file a"] {
        help(Current, aliased);
    }
}

/// The path and type of everything in a document, with all items of a list at one path.
fn fields(path: &str, value: &Value) -> BTreeSet<String> {
    let (kind, below): (_, Vec<_>) = match value {
        Value::Object(object) => (
            "object",
            object.iter().flat_map(|(key, field)| fields(&format!("{path}.{key}"), field)).collect(),
        ),
        Value::Array(items) => {
            ("list", items.iter().flat_map(|item| fields(&format!("{path}[]"), item)).collect())
        }
        Value::String(_) => ("text", Vec::new()),
        Value::Number(_) => ("number", Vec::new()),
        Value::Bool(_) => ("flag", Vec::new()),
        Value::Null => return [path.into()].into(),
    };
    below.into_iter().chain([path.into(), format!("{path}: {kind}")]).collect()
}

/// Every command that prints JSON, on a cloud and a store of the binary's own.
fn session(binary: Binary) -> Vec<(&'static str, Ran)> {
    let (served, (_folder, store)) = (ServedCloud::start(), scratch_store());
    served.cloud.add_rule("strangers", None).unwrap();
    let orders = "{name: orders, ports: [80], forwarding: exact, retainAddress: true, backends: {instances: [us-central1-a/vm-1]}}";
    let edited = orders.replace("[80]", "[81], ip: 10.128.1.1, globalAccess: true");
    // The changelog's step for giving up a retained IP.
    let edited = edited.replace("retainAddress: true, ", "");
    let (other, web) = (orders.replace("orders", "other"), node_port_manifest("web"));
    let both = web.clone() + &node_port_manifest("db");
    let steps = [
        ("hold a --dry-run", ""),
        ("hold a", ""),
        ("hold a --ip 10.128.1.2 --replace --dry-run", ""),
        ("ilb plan -f - --exit-code", orders),
        ("ilb apply -f -", orders),
        ("ilb plan -f -", &edited),
        ("ilb status orders", ""),
        ("ilb list", ""),
        ("ilb validate -f -", orders),
        ("ilb import strangers", ""),
        ("ilb export orders", ""),
        ("ilb abandon orders", ""),
        ("ilb plan -f - --owner team --prune", &other),
        ("who 10.128.0.2", ""),
        ("list", ""),
        ("audit -f - --exit-code", &other),
        ("sweep --owner team --all --dry-run", ""),
        ("sweep --owner team --all --min-age 0s --dry-run", ""),
        ("release a --dry-run", ""),
        ("release a", ""),
        ("ilb delete orders", ""),
        ("sweep --owner team --all --include-retained --min-age 0s --yes", ""),
        ("range init r 1-9", ""),
        ("range allocate r 1", ""),
        ("range list r", ""),
        ("range status", ""),
        ("range status r", ""),
        ("range inspect --key /lbaddr/ranges/r", ""),
        ("range resize r 1-19", ""),
        ("range release r 1", ""),
        ("service init --cidr 10.0.0.0/24,fd00::/120", ""),
        ("service apply -f -", &web),
        ("service apply -f -", &both),
        ("service get", ""),
        ("service get web", ""),
        ("service add-cidr 10.1.0.0/24", ""),
        ("service repair", ""),
        ("service delete web", ""),
    ];
    let run = |arguments: &str, input| match arguments.split(' ').next() {
        Some("range" | "service") => binary.on_store(&store, arguments, input),
        _ => binary.on_cloud(&served, arguments, input),
    };
    steps.map(|(arguments, input)| (arguments, run(&format!("{arguments} -o json"), input))).into()
}

fn fields_of(ran: &Ran) -> BTreeSet<String> {
    fields("", &serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}")))
}

#[test]
fn no_json_field_has_gone_and_no_exit_status_has_changed() {
    let (before, now) =
        (LAST.load::<(String, Option<i32>, BTreeSet<String>)>("fields.jsonl"), session(Current));
    assert_eq!(before.len(), now.len());
    for ((arguments, status, mut fields), (_, now)) in before.into_iter().zip(now) {
        // An entry leaves out a key that has its default, and `additive` has become that.
        fields.retain(|field| !(arguments.starts_with("ilb import") && field.starts_with("[].forwarding")));
        assert_eq!(now.status, status, "lbaddr {arguments}: {now:#?}");
        assert_eq!(&fields - &fields_of(&now), BTreeSet::new(), "gone from `lbaddr {arguments}`");
    }
}
