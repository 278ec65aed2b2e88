//! Decides whether a worker's copy of an environment is the one that the server has pinned. Pure.

use crate::{
    config::variable,
    image::{Reference, require_registry},
    model::{Environment, EnvironmentSpec},
};

/// The registry name that pulls exactly the pinned image, if there is one.
fn pinned_name(environment: &Environment) -> Option<String> {
    let Environment { spec, pin } = environment;
    require_registry(&spec.image).ok()?;
    // Kubernetes puts the repository before the digest, and a setup its result behind it.
    let digest = pin.digest.as_deref()?.rsplit('@').next()?.split('+').next()?;
    let name: Reference = spec.image.trim().trim_start_matches("docker://").parse().ok()?;
    Some(format!("{}/{}@{digest}", name.registry(), name.repository()))
}

fn refusal(cause: &str) -> String {
    format!("{cause}. Use an image from a registry, or see {}", variable("worker.require_digest"))
}

/// What to put into the worker's pool for `environment`, or why this worker must not grade in it.
///
/// It leaves out what concerns only the server's runners: pools, leases, ports and placement.
pub fn local_spec(environment: &Environment, require_digest: bool) -> Result<EnvironmentSpec, String> {
    let Environment { spec, pin } = environment;
    if spec.placement.as_ref().is_some_and(|placement| placement.gpus.unwrap_or(0) > 0 || placement.gres.is_some()) {
        return Err("its placement asks for GPUs or other resources, which a worker's sandboxes do not get".into());
    }
    if require_digest && pin.digest.is_none() {
        return Err(refusal("the server has pinned no digest for its image"));
    }
    if require_digest && spec.setup.is_some() {
        return Err(refusal("its setup would write other files on each machine"));
    }
    Ok(EnvironmentSpec {
        id: spec.id,
        image: pinned_name(environment).unwrap_or_else(|| spec.image.clone()),
        cpu_limit: spec.cpu_limit,
        memory_limit: spec.memory_limit,
        network_access: spec.network_access,
        pids_limit: spec.pids_limit,
        disk_limit: spec.disk_limit,
        variables: spec.variables.clone(),
        mounts: spec.mounts.clone(),
        setup: spec.setup.clone(),
        // The same digest has the same languages, so they need no search.
        languages: (!require_digest).then(|| pin.languages.keys().cloned().collect()),
        ..EnvironmentSpec::default()
    })
}

/// The environment as results are to name it, if the worker's `local` one may stand in for the server's.
pub fn verify(environment: &Environment, local: &Environment, require_digest: bool) -> Result<Environment, String> {
    let (pinned, own) = (&environment.pin, &local.pin);
    let is_pulled_by_digest = pinned_name(environment).is_some() && environment.spec.setup.is_none();
    if is_pulled_by_digest || (pinned.digest.is_some() && own.digest == pinned.digest) {
        return Ok(environment.clone());
    }
    let none = || "none".to_owned();
    if require_digest {
        let (own, pinned) = (own.digest.clone().unwrap_or_else(none), pinned.digest.clone().unwrap_or_else(none));
        return Err(refusal(&format!("its image has the digest {own} here, and the server has pinned {pinned}")));
    }
    if let Some((id, version)) = pinned.languages.iter().find(|(id, version)| own.languages.get(*id) != Some(version)) {
        let own = own.languages.get(id).cloned().unwrap_or_else(none);
        return Err(format!("{id} has version {own} here, and {version} on the server"));
    }
    let mut shown = environment.clone();
    shown.pin.digest.clone_from(&own.digest);
    Ok(shown)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Pin, Placement};

    fn environment(image: &str, digest: Option<&str>, python: &str) -> Environment {
        let languages = [("python".into(), python.into())].into();
        let pin = Pin { digest: digest.map(String::from), languages, ..Pin::default() };
        Environment { spec: EnvironmentSpec { image: image.into(), ..EnvironmentSpec::default() }, pin }
    }

    #[test]
    fn an_image_from_a_registry_is_pulled_by_the_digest_of_any_backend() {
        for (image, digest, pulled) in [
            ("python:3", "sha256:ab", "docker.io/library/python@sha256:ab"),
            ("docker://a.example:5000/b/c:1", "a.example:5000/b/c@sha256:ab", "a.example:5000/b/c@sha256:ab"),
            ("oci-archive:a.tar", "sha256:ab", "oci-archive:a.tar"),
            ("host", "host:ab", "host"),
        ] {
            assert_eq!(local_spec(&environment(image, Some(digest), "3"), true).unwrap().image, pulled);
        }
    }

    #[test]
    fn what_cannot_be_the_same_on_a_worker_is_refused() {
        let (mut with_setup, mut with_gpu) =
            (environment("a", Some("sha256:ab+sha256:cd"), "3"), environment("a", None, "3"));
        with_setup.spec.setup = Some("true".into());
        with_gpu.spec.placement = Some(Placement { gpus: Some(1), ..Placement::default() });
        assert!(local_spec(&environment("a", None, "3"), true).unwrap_err().contains("no digest"));
        assert!(local_spec(&with_setup, true).unwrap_err().contains("setup"));
        assert_eq!(local_spec(&with_setup, false).unwrap().image, "docker.io/library/a@sha256:ab");
        assert!(local_spec(&with_gpu, false).unwrap_err().contains("GPUs"));
    }

    #[test]
    fn another_digest_needs_consent_and_the_same_languages_and_is_named_in_results() {
        let (pinned, other) = (environment("host", Some("host:a"), "3.1"), environment("host", Some("host:b"), "3.1"));
        assert_eq!(verify(&pinned, &pinned, true).unwrap(), pinned);
        assert!(verify(&pinned, &other, true).unwrap_err().contains("host:b here"));
        assert_eq!(verify(&pinned, &other, false).unwrap(), other);
        let newer = environment("host", Some("host:b"), "3.2");
        assert!(verify(&pinned, &newer, false).unwrap_err().contains("python has version 3.2 here"));
    }
}
