//! Whom an address is shared with. It is stored in labels, so it holds for as long as the address does.

use super::Error;
use crate::{
    compute::{Address, AddressService, LabelWrite, Labels, Link},
    naming::short_hash,
};

const PREFIX: &str = "lbaddr-share-";
/// The API's limit on a label's value.
const MAX_VALUE_LEN: usize = 63;
/// An address takes 64 labels, and needs some for other things.
pub(crate) const MAX_SHARES: usize = 16;

/// A label cannot spell every name, so the key is a hash of it and the value is only for people.
fn key(name: &str) -> String {
    format!("{PREFIX}{}", short_hash(name, 10))
}

/// The labels that share an address with these owners or namespaces.
pub(crate) fn share_labels(names: impl IntoIterator<Item: AsRef<str>>) -> Labels {
    let spell = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '-' };
    let label = |name: &str| (key(name), name.chars().map(spell).take(MAX_VALUE_LEN).collect());
    names.into_iter().map(|name| label(name.as_ref())).collect()
}

pub(crate) fn is_share_label(key: &str) -> bool {
    key.starts_with(PREFIX)
}

pub(crate) fn is_shared_with(address: &Address, name: &str) -> bool {
    address.labels.contains_key(&key(name))
}

/// Those of the address's labels that share it.
pub(super) fn shares_of(address: &Address) -> Labels {
    let mut labels = address.labels.clone();
    labels.retain(|key, _| is_share_label(key));
    labels
}

/// Replaces the labels that share an address, and keeps its others.
pub(super) async fn share(cloud: &dyn AddressService, link: &Link, shares: &Labels) -> Result<(), Error> {
    let failed = |cause| Error::cloud("share", link, cause);
    let address = cloud.get_address(link).await.map_err(failed)?;
    let mut labels = address.labels.clone();
    labels.retain(|key, _| !is_share_label(key));
    labels.extend(shares.clone());
    match cloud.set_address_labels(&address, &labels).await.map_err(failed)? {
        LabelWrite::Done => Ok(()),
        LabelWrite::Unsupported => {
            Err(Error::invalid("sharing an address needs an AddressService with `set_address_labels`"))
        }
    }
}
