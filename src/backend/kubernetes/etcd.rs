//! Judges etcd's health by its members' metrics. A full etcd stops the whole cluster.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use url::Url;

use crate::config::KubernetesSettings;

const MAX_PAGE_BYTES: usize = 16 << 20;

/// A client for the members' metrics.
pub struct Etcd {
    client: reqwest::Client,
    settings: KubernetesSettings,
}

/// One member's storage, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Storage {
    in_use: f64,
    size: f64,
    quota: f64,
}

impl Etcd {
    /// Returns `None` unless members are configured.
    pub fn new(settings: &KubernetesSettings) -> anyhow::Result<Option<Self>> {
        let members = settings.etcd_urls.len();
        ensure!(
            settings.etcd_min_members.is_none_or(|least| least <= members),
            "TIDEPOOL_KUBERNETES_ETCD_MIN_MEMBERS is more than the {members} in TIDEPOOL_KUBERNETES_ETCD_URLS"
        );
        ensure!(
            settings.etcd_urls.iter().all(|url| matches!(url.scheme(), "http" | "https")),
            "each of TIDEPOOL_KUBERNETES_ETCD_URLS must start with http:// or https://"
        );
        if members == 0 {
            return Ok(None);
        }
        let read = |path: &Path| crate::text::read_pem(path).with_context(|| format!("cannot read {}", path.display()));
        let mut client = crate::http_client::builder().no_proxy().timeout(Duration::from_secs(5));
        if let Some(path) = &settings.etcd_ca_file {
            let authorities = reqwest::Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
            ensure!(!authorities.is_empty(), "TIDEPOOL_KUBERNETES_ETCD_CA_FILE holds no PEM certificate");
            client = client.tls_certs_only(authorities);
        } else if settings.etcd_urls.iter().all(|url| url.scheme() == "http") {
            // Plain HTTP must work on a host that has no root certificates.
            client = client.tls_certs_only([]);
        }
        match (&settings.etcd_cert_file, &settings.etcd_key_file) {
            (Some(certificate), Some(key)) => {
                let identity = reqwest::Identity::from_pem(&[read(certificate)?, read(key)?].join(&b'\n'));
                client =
                    client.identity(identity.context("cannot use TIDEPOOL_KUBERNETES_ETCD_CERT_FILE and its key")?);
            }
            (None, None) => {}
            _ => bail!("TIDEPOOL_KUBERNETES_ETCD_CERT_FILE and TIDEPOOL_KUBERNETES_ETCD_KEY_FILE go together"),
        }
        Ok(Some(Self { client: client.build().context("cannot make a client for etcd")?, settings: settings.clone() }))
    }

    /// Describes a healthy etcd, or says why nothing should be created.
    pub async fn check(&self) -> Result<String, String> {
        let readings = self.settings.etcd_urls.iter().map(|url| async {
            (url.origin().ascii_serialization(), self.read(url).await.map_err(|error| error.root_cause().to_string()))
        });
        judge(&self.settings, &join_all(readings).await)
    }

    async fn read(&self, url: &Url) -> anyhow::Result<Storage> {
        let url = if url.path() == "/" { url.join("metrics")? } else { url.clone() };
        let answer = self.client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        let mut answer = answer.map_err(reqwest::Error::without_url)?;
        let mut page = Vec::new();
        while let Some(chunk) = answer.chunk().await? {
            page.extend(chunk);
            ensure!(page.len() <= MAX_PAGE_BYTES, "its metrics take more than {MAX_PAGE_BYTES} bytes");
        }
        parse(&String::from_utf8_lossy(&page))
    }
}

fn parse(page: &str) -> anyhow::Result<Storage> {
    let gauge = |name: &str| {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok();
        page.lines()
            .find_map(value)
            .filter(|value: &f64| value.is_finite())
            .with_context(|| format!("it has no {name}"))
    };
    Ok(Storage {
        in_use: gauge("etcd_mvcc_db_total_size_in_use_in_bytes")?,
        size: gauge("etcd_mvcc_db_total_size_in_bytes")?,
        quota: gauge("etcd_server_quota_backend_bytes")?,
    })
}

fn judge(settings: &KubernetesSettings, members: &[(String, Result<Storage, String>)]) -> Result<String, String> {
    let mut silent = Vec::new();
    for (member, reading) in members {
        match reading {
            Err(problem) => silent.push(format!("{member}: {problem}")),
            // Its quota is switched off.
            Ok(storage) if storage.quota <= 0.0 => {}
            Ok(storage) => {
                for (what, bytes, limit, setting) in [
                    ("data in use", storage.in_use, settings.etcd_max_in_use, "MAX_IN_USE"),
                    ("database file", storage.size, settings.etcd_max_size, "MAX_SIZE"),
                ] {
                    let share = bytes / storage.quota;
                    if share > limit {
                        return Err(format!(
                            "etcd is too full: the {what} of {member} takes {share:.2} of its quota, \
                             more than {limit} (TIDEPOOL_KUBERNETES_ETCD_{setting})"
                        ));
                    }
                }
            }
        }
    }
    let (all, answering) = (members.len(), members.len() - silent.len());
    let needed = settings.etcd_min_members.unwrap_or(all / 2 + 1);
    if answering < needed {
        return Err(format!(
            "only {answering} of {all} etcd members answer, and {needed} must \
             (TIDEPOOL_KUBERNETES_ETCD_MIN_MEMBERS): {}",
            silent.join("; ")
        ));
    }
    Ok(format!("{answering} of {all} members answer, and have room"))
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_metrics_are_refused_or_finite);
    fn fuzzed_metrics_are_refused_or_finite() -> crate::fuzz::Target {
        let sample = "etcd_mvcc_db_total_size_in_bytes 20480\netcd_mvcc_db_total_size_in_use_in_bytes 16384 17\n\
                      # HELP a\netcd_server_quota_backend_bytes 2.147483648e+09\n";
        crate::fuzz::text(3000, &[sample], |page| {
            let Ok(Storage { in_use, size, quota }) = parse(page) else { return false };
            assert!([in_use, size, quota].into_iter().all(f64::is_finite));
            true
        })
    }

    #[test]
    fn gauges_are_read_by_their_whole_name() {
        let page = "# HELP etcd_mvcc_db_total_size_in_bytes Size.\netcd_mvcc_db_total_size_in_bytes_x 1\r\n\
                    etcd_mvcc_db_total_size_in_bytes 20480\r\netcd_mvcc_db_total_size_in_use_in_bytes 16384 17\n\
                    etcd_server_quota_backend_bytes 2.147483648e+09\n";
        assert_eq!(parse(page).unwrap(), Storage { in_use: 16384.0, size: 20480.0, quota: 2147483648.0 });
        assert!(parse("<html>").unwrap_err().to_string().contains("it has no etcd_"));
    }

    #[test]
    fn one_full_member_or_a_silent_majority_closes_the_gate() {
        let member = |in_use, size| ("m".to_owned(), Ok(Storage { in_use, size, quota: 100.0 }));
        let silent = || ("m".to_owned(), Err("refused".to_owned()));
        let verdict = |members: &[_]| judge(&KubernetesSettings::default(), members);
        assert!(verdict(&[member(80.0, 90.0), member(1.0, 1.0), silent()]).is_ok());
        assert!(verdict(&[member(1.0, 1.0), member(81.0, 81.0)]).unwrap_err().contains("MAX_IN_USE"));
        assert!(verdict(&[member(1.0, 91.0)]).unwrap_err().contains("MAX_SIZE"));
        assert!(verdict(&[member(1.0, 1.0), silent(), silent()]).unwrap_err().contains("only 1 of 3"));
    }

    #[test]
    fn a_certificate_that_was_saved_on_windows_is_read() {
        let saved = "\u{feff}-----BEGIN CERTIFICATE-----\r\n\
            MIIBGzCBzqADAgECAgEBMAUGAytlcDAMMQowCAYDVQQDDAFhMCAXDTI2MTIzMDEw\r\n\
            MjQzNVoYDzIxMjYxMjA2MTAyNDM1WjAMMQowCAYDVQQDDAFhMCowBQYDK2VwAyEA\r\n\
            nW3nXb5Tg0+EnjPld2oEFexwb0BnVjin8t60JtenjZmjUzBRMB0GA1UdDgQWBBRv\r\n\
            F1rbldqAtt4XsYEsUI7wtYu3UjAfBgNVHSMEGDAWgBRvF1rbldqAtt4XsYEsUI7w\r\n\
            tYu3UjAPBgNVHRMBAf8EBTADAQH/MAUGAytlcANBAMGgIsG7Q+OIZCviJITLp1jd\r\n\
            fmYbLiv8fMHOigt9mXQZz1KQMRS7J9I3x2bUwAdONTpGsaeBVDjBgLUc8VGzxwI=\r\n\
            -----END CERTIFICATE-----\r\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, saved).unwrap();
        let (etcd_urls, etcd_ca_file) = (vec!["https://127.0.0.1".parse().unwrap()], Some(file.path().into()));
        assert!(Etcd::new(&KubernetesSettings { etcd_urls, etcd_ca_file, ..Default::default() }).unwrap().is_some());
    }
}
