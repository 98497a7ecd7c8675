//! What has happened in a seed, printed if it fails.

#[derive(Default)]
pub(super) struct Story(Vec<String>);

impl Story {
    pub(super) fn tell(&mut self, line: String) {
        self.0.push(line);
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.0.join("\n"));
        }
    }
}
