//! Reads a property of gcloud's active configuration, without running gcloud.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use crate::{cloud::variable, failure::Failure};

pub(crate) fn property(section: &str, key: &str) -> Result<Option<String>, Failure> {
    let Some(folder) = folder()? else { return Ok(None) };
    let active = match variable("CLOUDSDK_ACTIVE_CONFIG_NAME")? {
        Some(name) => name,
        None => read(&folder.join("active_config"))?.trim().to_owned(),
    };
    let active = if active.is_empty() { "default" } else { &active };
    Ok(find(&read(&folder.join("configurations").join(format!("config_{active}")))?, section, key))
}

fn folder() -> Result<Option<PathBuf>, Failure> {
    let parent = if cfg!(windows) {
        env::var_os("APPDATA").map(PathBuf::from)
    } else {
        env::home_dir().map(|home| home.join(".config"))
    };
    Ok(variable("CLOUDSDK_CONFIG")?.map(PathBuf::from).or(parent.map(|parent| parent.join("gcloud"))))
}

/// A file that is missing reads as empty.
fn read(path: &Path) -> Result<String, Failure> {
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Failure::usage(format!("cannot read {}: {error}", path.display()))),
    }
}

fn find(ini: &str, section: &str, key: &str) -> Option<String> {
    let header = format!("[{section}]");
    let lines = ini.lines().map(str::trim).skip_while(|line| !line.starts_with(&header)).skip(1);
    let mut settings =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once(['=', ':']));
    let (_, value) = settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
