//! Reads environment variables, and finds the user's folders.

use std::{env, path::PathBuf};

use etcetera::BaseStrategy;

use crate::failure::Failure;

/// A variable without the blanks around it. An empty one is as good as unset.
pub(crate) fn variable(name: &str) -> Result<Option<String>, Failure> {
    match env::var(name) {
        Err(env::VarError::NotUnicode(_)) => Err(Failure::usage(format!("{name} is not valid UTF-8"))),
        value => Ok(value.ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())),
    }
}

/// Where this machine keeps the user's data, if the user has a home.
pub(crate) fn data_folder() -> Option<PathBuf> {
    let has_xdg_folder =
        env::var_os("XDG_DATA_HOME").is_some_and(|folder| PathBuf::from(folder).is_absolute());
    if cfg!(target_os = "macos") && !has_xdg_folder {
        return Some(etcetera::base_strategy::Apple::new().ok()?.data_dir());
    }
    let folders = etcetera::choose_base_strategy().ok()?;
    // On Windows `data_dir` roams between machines, and `cache_dir` is %LOCALAPPDATA%.
    Some(if cfg!(windows) { folders.cache_dir() } else { folders.data_dir() })
}

/// Where gcloud keeps its configurations. It ignores `XDG_CONFIG_HOME`.
pub(crate) fn gcloud_folder() -> Result<Option<PathBuf>, Failure> {
    let usual = etcetera::choose_base_strategy().ok().map(|folders| {
        if cfg!(windows) { folders.config_dir() } else { folders.home_dir().join(".config") }.join("gcloud")
    });
    Ok(variable("CLOUDSDK_CONFIG")?.map(PathBuf::from).or(usual))
}
