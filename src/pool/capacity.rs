//! How many learners fit at once, and which of an environment's sizes pass that.

use jiff::Timestamp;

use super::machine::Rules;
use crate::{
    backend::{Backend, Capacity},
    config::Settings,
    model::EnvironmentSpec,
};

/// The lowest bound on the learners of an environment made from `spec`, if it had the server to itself.
pub fn capacity(spec: &EnvironmentSpec, backend: &dyn Backend, settings: &Settings) -> Capacity {
    of_environment(spec, backend, &Rules::new(settings, &backend.capabilities()))
}

pub(super) fn of_environment(spec: &EnvironmentSpec, backend: &dyn Backend, rules: &Rules) -> Capacity {
    let sockets = format!("the {} connections of a listener (TIDEPOOL_LIMITS_CONNECTIONS)", rules.connections.max);
    let own = spec.max_runners.map(|max| Capacity::new(max.into(), "its maxRunners".into()));
    let bounds = own.into_iter().chain(backend.capacity(spec)).chain([Capacity::new(rules.connections.max, sockets)]);
    bounds.fold(rules.max_runners.clone(), Capacity::lower)
}

/// Names each of the pool's sizes, now or in a coming warm-up, that cannot be reached.
pub fn size_warnings(spec: &EnvironmentSpec, capacity: &Capacity, now: Timestamp) -> Vec<String> {
    let mut sizes = vec![("prewarmingPoolSize".to_owned(), spec.prewarming_pool_size)];
    sizes.extend(spec.max_pool_size.map(|size| ("maxPoolSize".to_owned(), size)));
    for (index, window) in spec.warm_ups().iter().enumerate().filter(|(_, window)| window.until > now) {
        sizes.push((format!("warmUp[{index}].poolSize"), window.pool_size));
    }
    let warning = |(field, size): (String, u32)| match spec.max_runners {
        Some(max) if size > max && max <= capacity.learners => {
            Some(format!("{field}: {size} is above the maxRunners of {max}"))
        }
        _ if size > capacity.learners => {
            Some(format!("{field}: only {} of {size} runners fit into {}", capacity.learners, capacity.bound))
        }
        _ => None,
    };
    sizes.into_iter().filter_map(warning).collect()
}

/// Logs how many learners of an environment fit, and the sizes that pass that.
pub(super) fn log(spec: &EnvironmentSpec, backend: &dyn Backend, rules: &Rules) {
    let capacity = of_environment(spec, backend, rules);
    tracing::info!(environment = spec.id.0, "{capacity}");
    for warning in size_warnings(spec, &capacity, Timestamp::now()) {
        tracing::warn!(environment = spec.id.0, "{warning}");
    }
}
