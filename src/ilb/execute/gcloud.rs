//! Spells a firewall write as a gcloud command, for an administrator who has the permission that we lack.

use crate::{
    compute::{Firewall, ingress},
    ilb::plan::Action,
    text::listed,
};

pub(crate) fn firewall_command(action: Action, firewall: &Firewall) -> String {
    let link = &firewall.link;
    let mut flags = vec![("project", link.project().to_string())];
    if action == Action::Create {
        flags.extend(firewall.network.iter().map(|network| ("network", network.name().to_string())));
    }
    if action != Action::Delete {
        flags.extend(firewall.priority.map(|priority| ("priority", priority.to_string())));
        // With our marker the rule is recognised as done, and deleted with its load balancer.
        flags.push(("description", firewall.description.clone()));
        let entries = ingress::entries(firewall).flat_map(|allowed| match allowed.ports.as_slice() {
            [] => vec![allowed.protocol.clone()],
            ports => ports.iter().map(|port| format!("{}:{port}", allowed.protocol)).collect(),
        });
        let denies = ingress::denies(firewall);
        if denies && action == Action::Create {
            flags.push(("action", "deny".into()));
        }
        let lists = [
            (if denies { "rules" } else { "allow" }, listed(entries)),
            ("source-ranges", listed(&firewall.source_ranges)),
            ("source-tags", listed(&firewall.source_tags)),
            ("source-service-accounts", listed(&firewall.source_service_accounts)),
            ("destination-ranges", listed(&firewall.destination_ranges)),
            ("target-tags", listed(&firewall.target_tags)),
            ("target-service-accounts", listed(&firewall.target_service_accounts)),
        ];
        let needed = lists.into_iter().filter(|(_, list)| action == Action::Update || !list.is_empty());
        flags.extend(needed.map(|(flag, list)| (flag, list.replace(' ', ""))));
    }
    let flags: String =
        flags.iter().map(|(flag, value)| format!(" --{flag}={}", shell_word(value))).collect();
    let switches = match (action, firewall.log_config.enable) {
        (Action::Create, true) => " --enable-logging",
        (Action::Update, true) => " --enable-logging --no-disabled",
        (Action::Update, false) => " --no-enable-logging --no-disabled",
        _ => "",
    };
    format!("gcloud compute firewall-rules {} {}{flags}{switches}", action.verb(), link.name())
}

/// Quotes `text`, if it needs it, so that a POSIX shell reads it as one word. The result is also safe to
/// print: a character that a terminal may act on is left to `printf`.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.,:/".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.to_owned();
    }
    if text.chars().all(|character| matches!(character, ' '..='~') || character.is_alphanumeric()) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"$(printf '{}')\"", text.bytes().map(spell).collect::<String>())
}
