//! Collects the settings' text from the file and the variables, in their order of precedence.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value as Tree;

use super::{
    Declaration, SettingError, Settings, Sources, folded, nearest, poseidon::Poseidon, read_text, value::plain,
    variable,
};

/// Variables with our prefix that are no settings: the client's, the tests', and those that
/// Kubernetes sets for a service called `tidepool`.
const NOT_SETTINGS: [&str; 5] =
    ["TIDEPOOL_URL", "TIDEPOOL_CONFIG", "TIDEPOOL_TEST_", "TIDEPOOL_SERVICE_", "TIDEPOOL_PORT_"];
/// A variable within so many edits of a setting's is taken for a typing error.
const TYPO: usize = 2;

fn declared() -> impl Iterator<Item = &'static Declaration> {
    Settings::SECTIONS.iter().flat_map(|(_, declarations)| *declarations)
}

impl Sources {
    /// Reads the file and then the variables. `file` is Poseidon's if its name ends in `.yaml` or `.yml`, and TOML otherwise.
    pub fn gather(file: Option<&Path>, variables: &BTreeMap<String, String>) -> Result<Self, SettingError> {
        let (mut sources, mut poseidon) = (Self::default(), Poseidon::default());
        if let Some(path) = file {
            let text = read_text(path)?;
            if path
                .extension()
                .is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
            {
                poseidon.read_file(&text, path)?;
            } else {
                sources.read_toml(&text, path)?;
            }
        }
        for Declaration { key, alias, .. } in declared() {
            if let Some((name, text)) = alias.and_then(|alias| variables.get_key_value(alias)) {
                sources.set(key, text, name);
            }
        }
        // Poseidon ignores NOMAD_* variables, which Nomad also sets for a server that is its job.
        poseidon.read_variables(variables);
        let in_use = poseidon.apply(&mut sources)?;
        sources.read_variables(variables)?;
        if in_use && !sources.has("token") && !sources.has("no_auth") {
            sources.set("no_auth", "true", "Poseidon's configuration, which has no server.token");
        }
        Ok(sources)
    }

    fn read_toml(&mut self, text: &str, path: &Path) -> Result<(), SettingError> {
        let tree: Tree = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .map_or(1, |span| text.as_bytes()[..span.start.min(text.len())].split(|byte| *byte == b'\n').count());
            SettingError(format!("line {line} of {} is not valid TOML: {}", path.display(), error.message()))
        })?;
        self.read_table("", &tree, path)
    }

    fn read_table(&mut self, prefix: &str, table: &Tree, path: &Path) -> Result<(), SettingError> {
        for (name, value) in table.as_object().into_iter().flatten() {
            let written = format!("{prefix}{}", name.trim());
            let origin = format!("{written} in {}", path.display());
            match declared().find(|declaration| folded(declaration.key) == folded(&written)) {
                Some(Declaration { key, .. }) if self.has(key) => {
                    return Err(SettingError(format!("{origin} is set twice")));
                }
                Some(Declaration { key, .. }) => self.set(key, plain(value), origin),
                None if value.is_object() => self.read_table(&format!("{written}."), value, path)?,
                None => {
                    // A setting that slipped under the wrong heading is nearest by its own name.
                    let keys = || declared().map(|declaration| declaration.key);
                    let meant = [nearest(&written, keys()), nearest(name, keys())]
                        .into_iter()
                        .flatten()
                        .min_by_key(|(_, edits)| *edits);
                    let meant = meant.map(|(key, _)| key).unwrap_or_default();
                    return Err(SettingError(format!("{origin} is not a setting; did you mean {meant}?")));
                }
            }
        }
        Ok(())
    }

    fn read_variables(&mut self, variables: &BTreeMap<String, String>) -> Result<(), SettingError> {
        let known: BTreeMap<String, &str> =
            declared().map(|declaration| (variable(declaration.key), declaration.key)).collect();
        for (name, text) in variables {
            let upper = name.to_uppercase();
            if let Some(key) = known.get(&upper) {
                self.set(key, text, name);
            } else if upper.starts_with("TIDEPOOL_")
                && !NOT_SETTINGS.iter().any(|prefix| upper.starts_with(prefix))
                && !text.starts_with("tcp://")
                && let Some((meant, edits)) = nearest(name, known.keys())
            {
                let message = format!("{name} is not a setting; did you mean {meant}?");
                if edits <= TYPO {
                    return Err(SettingError(message));
                }
                self.warnings.push(message);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the settings load. An address to listen on would be looked up, so none is left as it came.
    fn loads(sources: Result<Sources, SettingError>) -> bool {
        sources.is_ok_and(|mut sources| {
            ["listen", "sockets.listen"].into_iter().for_each(|key| sources.set(key, "127.0.0.1:1", "the test"));
            Settings::load(&sources).is_ok()
        })
    }

    fn fuzz_file(name: &'static str, sample: &str) -> crate::fuzz::Target {
        let directory = tempfile::tempdir().unwrap();
        crate::fuzz::text(300, &[sample], move |text| {
            let path = directory.path().join(name);
            std::fs::write(&path, text).unwrap();
            loads(Sources::gather(Some(&path), &BTreeMap::new()))
        })
    }

    crate::fuzz::target!(fuzzed_values_of_every_kind_load_or_are_refused);
    fn fuzzed_values_of_every_kind_load_or_are_refused() -> crate::fuzz::Target {
        let samples = [
            "pool.claim_timeout=1_0.5 min",
            "limits.body_size=1.5MiB",
            "local.memory_reserve=0.5",
            "local.allow_ranges=[\"192.0.2.0/24\", \"2001:db8::/32\"]",
            "public_url=https://a.example:8443/b",
            "kubernetes.node_selector=a=b, c=d",
            "kubernetes.tolerations=[{\"key\": \"a\", \"operator\": \"Exists\"}]",
            "runs.webhook_hosts=*.a.example:443,[::1]:8",
            "runs.webhook_secrets=whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA",
            "log.level='debug'",
        ];
        crate::fuzz::text(2000, &samples, |text| {
            let (key, value) = text.split_once('=').unwrap_or(("", text));
            // Under a damaged name, the value meets some other setting's type.
            let known = declared().find(|declaration| declaration.key == key);
            let declaration = known.or(declared().nth(text.len() * 7 % declared().count())).unwrap();
            let mut sources = Sources::default();
            sources.set(declaration.key, value, "the test");
            loads(Ok(sources))
        })
    }

    crate::fuzz::target!(fuzzed_variables_load_or_are_refused);
    fn fuzzed_variables_load_or_are_refused() -> crate::fuzz::Target {
        let sample = "TIDEPOOL_NO_AUTH=on\nPOSEIDON_SERVER_PORT=1\nPOSEIDON_NOMAD_ADDRESS=::1\nNOMAD_TOKEN=a\n\
                      POSEIDON_NOMAD_NETWORK_DNS_SERVERS=192.0.2.1, 192.0.2.2";
        crate::fuzz::text(300, &[sample], |text| {
            let pairs = text.lines().filter_map(|line| line.split_once('='));
            loads(Sources::gather(None, &pairs.map(|(name, value)| (name.into(), value.into())).collect()))
        })
    }

    crate::fuzz::target!(fuzzed_toml_loads_or_is_refused);
    fn fuzzed_toml_loads_or_is_refused() -> crate::fuzz::Target {
        fuzz_file("a.toml", "token = 'é'\n[pool]\nclaim-timeout = 5\n[kubernetes]\nnodeSelector = { a = \"b\" }\n")
    }

    crate::fuzz::target!(fuzzed_files_of_poseidons_load_or_are_refused);
    fn fuzzed_files_of_poseidons_load_or_are_refused() -> crate::fuzz::Target {
        let sample = "server:\n  address: &a 127.0.0.1\n  token: 007\n  tls: {active: false}\nnomad:\n  address: *a\n  \
                      port: 4646\n  network:\n    mode: bridge\n    dns:\n      servers: [192.0.2.1]\nsentry: {dsn: x}\n";
        fuzz_file("a.yaml", sample)
    }
}
