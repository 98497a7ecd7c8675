//! The balancer of the usual tutorials, built by real gcloud or real OpenTofu.
//!
//! Both give the rule `fr-ilb` on [`IP`], for TCP ports 80 and 8008, in the subnet `lb-subnet` of `lb-network`. Its
//! service `be-ilb` has the instance groups `ig-a` and `ig-c`, with one VM each, and the health check `hc-http`.

use std::net::IpAddr;

use lbaddr_fakes::{Connection, FakeCloud, Trace};

use crate::google_tools::Gcloud;

pub(crate) const IP: &str = "10.1.2.99";

/// A connection to `port` from the balancer's own subnet.
pub(crate) fn trace(cloud: &FakeCloud, port: u16) -> Trace {
    cloud.trace(&Connection::tcp(IpAddr::from([10, 1, 2, 200]), IP.parse().unwrap(), port))
}

/// The IP is ephemeral, and the health check regional.
pub(crate) fn build_with_gcloud(gcloud: &Gcloud) {
    let run = |arguments: &str| drop(gcloud.compute(arguments).ok().to_owned());
    let region = "--region us-central1";
    run("networks create lb-network --subnet-mode custom");
    run(&format!("networks subnets create lb-subnet --network lb-network --range 10.1.2.0/24 {region}"));
    let allow = "--network lb-network --action allow --direction ingress --rules tcp,udp,icmp";
    run(&format!("firewall-rules create allow-clients {allow} --source-ranges 10.1.2.0/24"));
    run(&format!(
        "firewall-rules create allow-probes {allow} --source-ranges 130.211.0.0/22,35.191.0.0/16 --target-tags probed"
    ));
    run(&format!("health-checks create http hc-http --port 80 {region}"));
    run(&format!(
        "backend-services create be-ilb --load-balancing-scheme internal --protocol tcp {region} \
         --health-checks hc-http --health-checks-region us-central1"
    ));
    for letter in ["a", "c"] {
        let zone = format!("us-central1-{letter}");
        run(&format!(
            "instances create vm-{letter} --zone {zone} --subnet lb-subnet --tags probed \
             --image-family debian-12 --image-project debian-cloud"
        ));
        run(&format!("instance-groups unmanaged create ig-{letter} --zone {zone}"));
        run(&format!(
            "instance-groups unmanaged add-instances ig-{letter} --zone {zone} --instances vm-{letter}"
        ));
        run(&format!(
            "backend-services add-backend be-ilb {region} --instance-group ig-{letter} --instance-group-zone {zone}"
        ));
    }
    run(&format!(
        "forwarding-rules create fr-ilb {region} --load-balancing-scheme internal --network lb-network \
         --subnet lb-subnet --address {IP} --ip-protocol TCP --ports 80,8008 \
         --backend-service be-ilb --backend-service-region us-central1"
    ));
}

/// What the balancer stands on, for OpenTofu.
pub(crate) const FOUNDATION: &str = r#"
resource "google_compute_network" "lb" {
  name                    = "lb-network"
  auto_create_subnetworks = false
}

resource "google_compute_subnetwork" "lb" {
  name          = "lb-subnet"
  network       = google_compute_network.lb.id
  ip_cidr_range = "10.1.2.0/24"
}

resource "google_compute_instance" "vm" {
  for_each     = toset(["a", "c"])
  name         = "vm-${each.key}"
  zone         = "us-central1-${each.key}"
  machine_type = "e2-small"
  tags         = ["probed"]
  boot_disk {
    initialize_params { image = "debian-cloud/debian-12" }
  }
  network_interface { subnetwork = google_compute_subnetwork.lb.id }
}

resource "google_compute_instance_group" "ig" {
  for_each  = google_compute_instance.vm
  name      = "ig-${each.key}"
  zone      = each.value.zone
  instances = [each.value.self_link]
}
"#;

/// The balancer on [`FOUNDATION`]. The IP is reserved, and the health check global.
pub(crate) const BALANCER: &str = r#"
resource "google_compute_firewall" "clients" {
  name          = "allow-clients"
  network       = google_compute_network.lb.id
  source_ranges = ["10.1.2.0/24"]
  allow { protocol = "tcp" }
}

resource "google_compute_firewall" "probes" {
  name          = "allow-probes"
  network       = google_compute_network.lb.id
  source_ranges = ["130.211.0.0/22", "35.191.0.0/16"]
  target_tags   = ["probed"]
  allow { protocol = "tcp" }
}

resource "google_compute_health_check" "http" {
  name = "hc-http"
  http_health_check { port = 80 }
}

resource "google_compute_region_backend_service" "lb" {
  name                  = "be-ilb"
  protocol              = "TCP"
  load_balancing_scheme = "INTERNAL"
  health_checks         = [google_compute_health_check.http.id]
  dynamic "backend" {
    for_each = google_compute_instance_group.ig
    content {
      group          = backend.value.id
      balancing_mode = "CONNECTION"
    }
  }
}

resource "google_compute_address" "lb" {
  name         = "ip-ilb"
  address_type = "INTERNAL"
  subnetwork   = google_compute_subnetwork.lb.id
  address      = "10.1.2.99"
}

resource "google_compute_forwarding_rule" "lb" {
  name                  = "fr-ilb"
  load_balancing_scheme = "INTERNAL"
  backend_service       = google_compute_region_backend_service.lb.id
  ip_address            = google_compute_address.lb.id
  ports                 = ["80", "8008"]
  network               = google_compute_network.lb.id
  subnetwork            = google_compute_subnetwork.lb.id
}
"#;
