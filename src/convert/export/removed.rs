//! The `removed` blocks by which Terraform lets go of resources without destroying them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{
    hcl::{Block, Expression},
    module::local_name,
    provider::resource_type,
};
use crate::{compute::Link, ilb::execute::shell_word};

/// What `terraform state pull` prints, as far as it tells where a resource is in the configuration.
#[derive(Debug, Deserialize)]
pub struct TerraformState {
    resources: Vec<StateResource>,
}

#[derive(Debug, Deserialize)]
struct StateResource {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    instances: Vec<StateInstance>,
}

#[derive(Debug, Deserialize)]
struct StateInstance {
    index_key: Option<serde_json::Value>,
    #[serde(default)]
    attributes: Attributes,
}

#[derive(Debug, Default, Deserialize)]
struct Attributes {
    self_link: Option<String>,
}

/// The blocks for `parts`. With no state, each resource is taken to have the name that an export would give it.
pub fn removed_blocks(parts: &BTreeSet<Link>, state: Option<&TerraformState>) -> Vec<String> {
    if let Some(state) = state {
        return state.blocks(parts);
    }
    let guess = |part: &Link| {
        let address = format!("{}.{}", resource_type(part)?.name, local_name(part));
        Some(format!(
            "# Give the address that {} has in your configuration.\n{}",
            part.describe(),
            removed(&address)
        ))
    };
    parts.iter().filter_map(guess).collect()
}

impl TerraformState {
    fn blocks(&self, parts: &BTreeSet<Link>) -> Vec<String> {
        // A block names an address with no index. Each maps to its instances: the full address, and whether it is a part.
        let mut instances: BTreeMap<String, Vec<(String, bool)>> = BTreeMap::new();
        for resource in self.resources.iter().filter(|resource| resource.mode == "managed") {
            let module = resource.module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
            let address = format!("{module}{}.{}", resource.r#type, resource.name);
            for StateInstance { index_key, attributes } in &resource.instances {
                let key = index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
                let link = attributes.self_link.as_ref().and_then(|link| link.parse().ok());
                let is_part = link.is_some_and(|link| parts.contains(&link));
                instances
                    .entry(without_keys(&address))
                    .or_default()
                    .push((format!("{address}{key}"), is_part));
            }
        }
        let mut blocks = Vec::new();
        for (address, instances) in instances {
            if instances.iter().all(|(_, is_part)| *is_part) {
                blocks.push(removed(&address));
                continue;
            }
            for (instance, _) in instances.iter().filter(|(_, is_part)| *is_part) {
                let instance = shell_word(&instance.replace(char::is_control, " "));
                blocks.push(format!(
                    "# A block cannot name one instance of several. Run: terraform state rm {instance}\n"
                ));
            }
        }
        blocks
    }
}

/// `module.lb["a"].x.y` without its `["a"]`, and without anything else that an address cannot have.
fn without_keys(address: &str) -> String {
    let (mut plain, mut is_in_key, mut is_in_text, mut is_escaped) = (String::new(), false, false, false);
    for character in address.chars() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_text = !is_in_text,
            '[' | ']' if !is_in_text => is_in_key = character == '[',
            _ if !is_in_key && (character.is_alphanumeric() || "._-".contains(character)) => {
                plain.push(character)
            }
            _ => {}
        }
    }
    plain
}

fn removed(address: &str) -> String {
    let (mut block, mut lifecycle) = (Block::new("removed"), Block::new("lifecycle"));
    lifecycle.set("destroy", Expression::bare(false));
    block.set("from", Expression::bare(address)).add(lifecycle);
    block.to_string()
}
