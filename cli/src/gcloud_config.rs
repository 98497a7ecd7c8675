//! Reads a property of gcloud's active configuration, without running gcloud.

use std::{fs, io, path::Path};

use configparser::ini::Ini;

use crate::{
    environment::{gcloud_folder, variable},
    failure::Failure,
};

pub(crate) fn property(section: &str, key: &str) -> Result<Option<String>, Failure> {
    let Some(folder) = gcloud_folder()? else { return Ok(None) };
    let active = match variable("CLOUDSDK_ACTIVE_CONFIG_NAME")? {
        Some(name) => name,
        None => read(&folder.join("active_config"))?.trim().to_owned(),
    };
    let active = if active.is_empty() { "default" } else { &active };
    let path = folder.join("configurations").join(format!("config_{active}"));
    let mut properties = Ini::new();
    properties.read(read(&path)?).map_err(|error| Failure::usage(format!("{}: {error}", path.display())))?;
    Ok(properties.get(section, key).filter(|value| !value.is_empty()))
}

/// A file that is missing reads as empty.
fn read(path: &Path) -> Result<String, Failure> {
    match fs::read(path) {
        Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Failure::usage(format!("cannot read {}: {error}", path.display()))),
    }
}
