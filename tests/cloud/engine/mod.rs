//! What the driver does for every request: waiting for health, putting rules back, reading records, and scaling.

mod growth;
mod health;
mod layers;
mod put_back;
mod records;
