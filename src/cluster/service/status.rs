//! Updates that change only a Service's status.

use k8s_openapi::api::core::v1::Service;

use super::spec::{Spec, Type, spec_of};
use crate::cluster::{FieldError, Strategy, error::Problems, syntax, tidy};

pub(super) struct StatusStrategy;

impl Strategy<Service> for StatusStrategy {
    fn allows_unconditional_update(&self) -> bool {
        true
    }

    fn prepare_for_update(&self, service: &mut Service, old: &Service) {
        let mut status = service.status.take().unwrap_or_default();
        tidy(&mut status.conditions);
        let ingress = &mut status.load_balancer.get_or_insert_default().ingress;
        tidy(ingress);
        for point in ingress.iter_mut().flatten() {
            tidy(&mut point.ip);
            tidy(&mut point.hostname);
            if point.ip.is_some() {
                point.ip_mode.get_or_insert("VIP".into());
            }
        }
        *service = Service { status: Some(status), ..old.clone() };
    }

    fn validate(&self, service: &Service) -> Vec<FieldError> {
        const FIELD: &str = "status.loadBalancer.ingress";
        let mut problems = Problems::default();
        let ingress =
            service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        let is_other_type = spec_of(service).kind() != Type::LoadBalancer;
        problems.add_if(ingress.is_some() && is_other_type, FIELD, "may be set only for type LoadBalancer");
        for (index, point) in ingress.into_iter().flatten().enumerate() {
            let field = |name: &str| format!("{FIELD}[{index}].{name}");
            problems.check(field("ip"), point.ip.as_deref().map(syntax::ip).transpose());
            if let Some(mode) = &point.ip_mode {
                problems.add_if(point.ip.is_none(), field("ipMode"), "may be set only with an IP");
                problems.check(field("ipMode"), syntax::one_of(mode, &["VIP", "Proxy"]));
            }
            if let Some(hostname) = &point.hostname {
                problems.add_if(syntax::ip(hostname).is_ok(), field("hostname"), "must be a name, not an IP");
                problems.check(field("hostname"), syntax::dns_subdomain(hostname));
            }
        }
        problems.0
    }
}
