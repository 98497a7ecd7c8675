//! Input that is past a limit, or that multiplies itself.

use crate::repository::{Repository, entry};

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", Vec::from_iter((0..count).map(item)).join(","))
}

#[test]
fn too_many_files_folders_or_bytes_are_refused() {
    let repository = Repository::new();
    repository.write(&format!("deep/{}lb.yaml", "d/".repeat(32)), entry("orders", ""));
    repository.lbaddr("ilb validate -f deep").fails(2, &["more than 32 folders deep"]);

    (0..=20_000).for_each(|index| repository.write(&format!("many/{index}.yaml"), ""));
    repository.lbaddr("ilb validate -f many").fails(2, &["more than 20000 load balancer files"]);

    (0..5).for_each(|index| repository.write(&format!("large/{index}.yaml"), vec![0; 7 << 20]));
    repository.lbaddr("ilb validate -f large").fails(2, &["more than 32 MiB"]);
}

/// There are 2²⁸ ways to the last folder.
#[cfg(unix)]
#[test]
fn a_folder_that_many_links_lead_to_is_read_once() {
    let repository = Repository::new();
    repository.write("28/orders.yaml", entry("orders", ""));
    for level in 0..28 {
        std::fs::create_dir(repository.path(&level.to_string())).unwrap();
        for name in ["a", "b"] {
            let link = repository.path(&format!("{level}/{name}"));
            std::os::unix::fs::symlink(format!("../{}", level + 1), link).unwrap();
        }
    }
    assert_eq!(repository.lbaddr("ilb validate -f 0").ok(), "1 load balancer in 1 file, and no mistake");
}

#[test]
fn aliases_and_defaults_are_limited_over_the_whole_input() {
    let repository = Repository::new();
    let tag = "t".repeat(100_000);
    let file = |index: usize| {
        entry(&format!("lb-{index}"), &format!("sourceTags: [&t {tag}, {}", &list(30, |_| "*t".into())[1..]))
    };
    (0..4).for_each(|index| repository.write(&format!("aliases/{index}.yaml"), file(index)));
    let ran = repository.lbaddr("ilb validate -f aliases");
    ran.fails(2, &["2.yaml: written out, aliases would add more than 8 MiB"]);
    assert!(!ran.stderr.contains("3.yaml"), "{}", ran.stderr);

    let ranges = list(5000, |index| format!("10.{}.{}.0/24", index / 256, index % 256));
    repository.write("defaults/_defaults.yaml", format!("sourceRanges: {ranges}"));
    repository.write(
        "defaults/lb.yaml",
        String::from_iter((0..600).map(|index| entry(&format!("lb-{index}"), "---"))),
    );
    repository.lbaddr("ilb validate -f defaults").fails(2, &["defaults would add more than 32 MiB"]);
}

#[test]
fn a_pool_and_an_adoption_have_limits() {
    let repository = Repository::new();
    let validate = |keys: String| repository.lbaddr_with_input("ilb validate -f -", &entry("orders", &keys));
    let blocks = |count| list(count, |index| format!("10.{}.{}.0/28", index / 256, index % 256));
    validate(format!("ipFrom: {}", blocks(1000))).ok();
    validate(format!("ipFrom: {}", blocks(1001))).fails(2, &["ipFrom: 1001 are listed; the limit is 1000"]);
    let pool = blocks(1001).replace(['[', ']'], "");
    repository.lbaddr(&format!("hold a --from {pool}")).fails(2, &["the limit is 1000 blocks"]);

    let rules = |count| format!("adopt: {}", list(count, |index| format!("rule-{index}")));
    validate(rules(20)).ok();
    validate(rules(21)).fails(2, &["adopt: 21 are listed; the limit is 20"]);
}

#[test]
fn the_parsers_limits_are_told_in_our_words() {
    let repository = Repository::new();
    for (file, limit) in [
        (list(50_001, |index| format!("&a{index} 1")), "50000 anchors"),
        (format!("[&a {}, {}]", "x".repeat(100_000), list(200, |_| "*a".into())), "16 MiB of text"),
        (
            format!("[&a {}, {}]", list(1000, |_| "1".into()), list(300, |_| "*a".into())),
            "250000 values that aliases",
        ),
        (format!("[&a {0}{1}, {0}*a{1}]", "[".repeat(20), "]".repeat(20)), "32 levels"),
        ("[".repeat(1000), "32 levels"),
    ] {
        repository
            .lbaddr_with_input("ilb validate -f -", &file)
            .fails(2, &[&format!("past the limit of {limit}")]);
    }
}
