//! Listings: how fresh they are, their filters and their pages.

use std::time::Duration;

use lbaddr::{
    compute::{AddressService, Error, ErrorKind, Filter, Kind, Link, Result},
    internal::RawRequest,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Bench;
use crate::selftest::{
    report::Finding,
    scratch::{Draft, ip_of},
};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::LaggingListings),
    Q(Quirk::RefuseFilters),
    Q(Quirk::IgnoreFilters),
    Q(Quirk::SparsePages),
    Q(Quirk::EmptyItems),
    G(Guess::FiltersMatch),
];

const LONGEST_LAG: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let drafts = ["listed-1", "listed-2"].map(|suffix| bench.address(suffix));
    let mut lags = Vec::new();
    for draft in &drafts {
        bench.wire.insert(draft).await?.required()?;
        lags.extend(await_listing(bench, &draft.link).await?);
    }
    let finding = match lags.iter().max() {
        Some(lag) => Finding::of_sighting(true, format!("a new address was listed only after {lag:.1?}")),
        None => Finding::of_sighting(false, "two new addresses were listed at once"),
    };
    bench.settle(Quirk::LaggingListings, finding);

    let [other, wanted] = &drafts;
    try_the_filters(bench, wanted, other).await?;
    let named = |name| Filter::all().names([name]);
    // The other address comes first by name, so a page of one that is cut before it is filtered is empty.
    let sparse = filtered(wanted, &named(wanted.link.name().clone())).with("maxResults", 1);
    bench.probe(Quirk::SparsePages, on_first_page(bench, &sparse, judge_sparseness)).await;
    let empty = filtered(wanted, &named(bench.run.name("nothing")));
    bench.probe(Quirk::EmptyItems, on_first_page(bench, &empty, judge_emptiness)).await;
    Ok(())
}

/// How long it took for a listing to show the address, unless the first one did.
async fn await_listing(bench: &Bench<'_>, address: &Link) -> Result<Option<Duration>> {
    let (since, mut lag) = (Instant::now(), None);
    while since.elapsed() < LONGEST_LAG {
        let listed = bench.wire.client.list_addresses(&bench.site.region, &Filter::all()).await?;
        if listed.iter().any(|each| each.link == *address) {
            return Ok(lag);
        }
        sleep(POLL).await;
        lag = Some(since.elapsed());
    }
    Err(Error::new(ErrorKind::Incomplete, "a new address was not listed within two minutes"))
}

fn filtered(beside: &Draft, filter: &Filter) -> RawRequest {
    RawRequest::get(beside.insert().path)
        .with("filter", filter.expression(&Kind::Address).unwrap_or_default())
}

/// Each spelling that lbaddr sends must find `wanted`, and should leave out `other`.
async fn try_the_filters(bench: &Bench<'_>, wanted: &Draft, other: &Draft) -> Result<()> {
    let (name, ip) = (wanted.link.name(), ip_of(&bench.wire.get(&wanted.link).await?)?);
    let filters = [
        ("marker", bench.parts("listed-2").names.filter()),
        ("name", Filter::all().names([name.clone()])),
        ("prefix", Filter::all().prefix(name.clone())),
        ("IP", Filter::all().ips([ip])),
        ("name or IP", Filter::all().names([bench.run.name("nothing")]).ips([ip])),
    ];
    let (mut refused, mut ignored, mut blind) = (Vec::new(), Vec::new(), Vec::new());
    for (by, filter) in &filters {
        let Some(names) = names_on_all_pages(bench, filtered(wanted, filter)).await? else {
            refused.push(*by);
            continue;
        };
        if names.contains(&json!(other.link.name())) {
            ignored.push(*by);
        }
        if !names.contains(&json!(name)) {
            blind.push(*by);
        }
    }
    let judge = |failed: &[&str], what: &str| match failed {
        [] => Finding::of(true, format!("none of {} spellings {what}", filters.len())),
        _ => Finding::of(false, format!("the filter by {} {what}", failed.join(", "))),
    };
    bench.settle(Quirk::RefuseFilters, judge(&refused, "was refused"));
    if refused.len() == filters.len() {
        bench.settle_all(SETTLES, &Finding::not_probed("every filter is refused"));
    }
    bench.settle(Quirk::IgnoreFilters, judge(&ignored, "was ignored"));
    bench.settle(Guess::FiltersMatch, judge(&blind, "hid its match"));
    Ok(())
}

/// `None` if the listing is refused.
async fn names_on_all_pages(bench: &Bench<'_>, mut request: RawRequest) -> Result<Option<Vec<Value>>> {
    let mut names = Vec::new();
    loop {
        let Ok(page) = bench.wire.ask(&request).await? else { return Ok(None) };
        names.extend(items(&page).iter().map(|item| item["name"].clone()));
        match page["nextPageToken"].as_str() {
            None | Some("") => return Ok(Some(names)),
            Some(token) => request = request.with("pageToken", token),
        }
    }
}

async fn on_first_page(
    bench: &Bench<'_>,
    request: &RawRequest,
    judge: fn(&Value) -> Finding,
) -> Result<Finding> {
    let page = bench.wire.ask(request).await?;
    Ok(page.map_or_else(
        |refusal| Finding::not_probed(format!("the filter was refused: {refusal}")),
        |page| judge(&page),
    ))
}

fn judge_sparseness(page: &Value) -> Finding {
    let is_sparse = items(page).is_empty() && page["nextPageToken"].is_string();
    Finding::of_sighting(
        is_sparse,
        if is_sparse { "an empty page had a successor" } else { "a page of one was full" },
    )
}

fn judge_emptiness(page: &Value) -> Finding {
    match page.get("items") {
        None => Finding::of(true, "it had no items"),
        Some(_) if items(page).is_empty() => Finding::of(false, "it had an empty list of items"),
        Some(_) => Finding::not_probed("no filter gave an empty listing"),
    }
}

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().map_or(&[], Vec::as_slice)
}
