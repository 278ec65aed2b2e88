//! Plays the exam: first one learner alone, as the reference, and then all of them.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    actions::{Actions, Lease},
    monitor::{Monitor, Progress},
    plan::Plan,
    programs::Misbehaviour,
    recording::{Action, Failure, FailureKind, Recording, Reference, Sample, Step, Usage},
    resources::Resources,
};
use crate::cli::{client::Client, output};

/// By default, a Run and a verdict may take this much longer than they do alone.
const RUN_ALLOWANCE: f64 = 2.0;
const VERDICT_ALLOWANCE: f64 = 10.0;

pub struct Exam {
    plan: Arc<Plan>,
    actions: Actions,
    resources: Arc<Resources>,
    monitor: Monitor,
    start: Instant,
    recording: Mutex<Recording>,
}

impl Exam {
    /// Measures each step alone, and lets the pool refill. The exam's clock starts when this returns.
    pub async fn prepare(client: Client, plan: Arc<Plan>, resources: Arc<Resources>) -> anyhow::Result<Self> {
        let _spinner = output::spinner("trying the exercise with one learner");
        let actions = Actions::new(client.clone(), plan.clone(), resources.clone());
        let monitor = Monitor::new(client, plan.clone());
        let mut references = Vec::new();
        if plan.takes_leases() {
            let began = Instant::now();
            let lease = actions.claim().await.context("one learner alone gets no runner")?;
            let (alone, goal) = (began.elapsed().as_secs_f64(), plan.max_claim.as_secs_f64());
            references.push(Reference { step: Step::Claim, alone, usage: Usage::default(), goal });
            let run = measure_alone(Step::Run, plan.max_run, RUN_ALLOWANCE, || actions.run(&lease, None)).await;
            references.push(run.context("a Run fails for one learner alone")?);
            resources.release(&lease.runner).await?;
        }
        if plan.submits() {
            monitor.check_queue().await?;
            let verdict = measure_alone(Step::Verdict, plan.max_verdict, VERDICT_ALLOWANCE, || actions.submit(None));
            let mut verdict = verdict.await;
            if let Err(failure) = &mut verdict
                && let Some(reason) = monitor.no_worker().await
            {
                failure.message += &format!(": {reason}");
            }
            references.push(verdict.context("a submission fails for one learner alone")?);
        }
        let first = monitor.settled().await;
        let recording = Mutex::new(Recording { references, samples: vec![first], ..Recording::default() });
        Ok(Self { plan, actions, resources, monitor, start: Instant::now(), recording })
    }

    /// Plays until every honest learner has their last answer. Dropping the future stops all learners.
    pub async fn play(self: &Arc<Self>) {
        let Plan { learners, misbehaving, .. } = *self.plan;
        let (mut honest, mut others) = (JoinSet::new(), JoinSet::new());
        for index in 0..learners {
            // Those who misbehave are spread evenly among the arrivals, and take the kinds in turn.
            let before = index * misbehaving / learners;
            if (index + 1) * misbehaving / learners > before {
                let kind = Misbehaviour::ALL[before as usize % Misbehaviour::ALL.len()];
                others.spawn(self.clone().learner(index, Some(kind)));
            } else {
                honest.spawn(self.clone().learner(index, None));
            }
        }
        tokio::select! {
            _ = honest.join_all() => {}
            () = self.sample() => {}
            () = self.show_progress() => {}
        }
        drop(others);
        self.recording.lock().length = self.now();
        if misbehaving > 0 && self.plan.submits() {
            // Without this figure a full queue is still reported, only not who filled it.
            let share = self.resources.misbehaving_grading_share().await.unwrap_or_default();
            self.recording.lock().misbehaving_grading_share = share;
        }
    }

    /// Returns what has been recorded.
    pub fn recording(&self) -> Recording {
        let mut recording = self.recording.lock().clone();
        if recording.length == 0.0 {
            recording.length = self.now();
        }
        recording
    }

    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// One learner's whole exam. The lease is kept to the end, so that all hold theirs at once.
    async fn learner(self: Arc<Self>, index: u32, misbehaviour: Option<Misbehaviour>) {
        let plan = &self.plan;
        let mut random = fastrand::Rng::with_seed(plan.seed.rotate_left(32) ^ u64::from(index));
        let end = self.start + plan.duration;
        sleep_until(self.start + plan.arrival * index / plan.learners).await;

        let mut lease = if plan.takes_leases() { self.claim().await } else { None };
        let mut pause = plan.think.mul_f64(random.f64());
        // A click submits whenever this passes 100. Its start varies, so that not all submit on the same click.
        let mut credit = index * 61 % 100;
        let mut has_clicked = false;
        while !has_clicked || Instant::now() + pause < end {
            sleep(pause).await;
            credit += plan.graded_percent;
            if credit >= 100 {
                credit -= 100;
                _ = self.record(Step::Verdict, misbehaviour, self.actions.submit(misbehaviour)).await;
            } else {
                lease = self.press_run(lease, misbehaviour).await;
            }
            has_clicked = true;
            pause = plan.think.mul_f64(0.5 + random.f64());
        }
        sleep_until(end).await;
        if plan.hand_in && misbehaviour.is_none() {
            _ = self.record(Step::Verdict, None, self.actions.submit(None)).await;
        }
    }

    async fn claim(&self) -> Option<Lease> {
        let mut lease = None;
        let claim = async {
            lease = Some(self.actions.claim().await?);
            Ok(Usage::default())
        };
        _ = self.record(Step::Claim, None, claim).await;
        lease
    }

    /// Runs in `lease`, or in a new one as a platform would. Returns the lease that the learner then has.
    async fn press_run(&self, lease: Option<Lease>, misbehaviour: Option<Misbehaviour>) -> Option<Lease> {
        let lease = match lease {
            Some(lease) => lease,
            None => self.claim().await?,
        };
        match self.record(Step::Run, misbehaviour, self.actions.run(&lease, misbehaviour)).await {
            Some(FailureKind::LeaseLost(_)) => None,
            _ => Some(lease),
        }
    }

    /// Carries a step out, and returns how it failed, if it did. What misbehaves is only counted.
    async fn record(
        &self,
        step: Step,
        misbehaviour: Option<Misbehaviour>,
        work: impl Future<Output = Result<Usage, Failure>>,
    ) -> Option<FailureKind> {
        self.recording.lock().misbehaving_clicks += u64::from(misbehaviour.is_some());
        let start = self.now();
        let result = work.await;
        let failure = result.as_ref().err().map(|failure| failure.kind);
        if misbehaviour.is_none() {
            self.recording.lock().actions.push(Action { step, start, end: self.now(), result });
        }
        failure
    }

    async fn sample(&self) {
        let interval = (self.plan.duration / 120).clamp(Duration::from_millis(250), Duration::from_secs(5));
        loop {
            let due = Instant::now() + interval;
            sleep_until(due).await;
            let (at, lag) = (self.now(), due.elapsed().as_secs_f64());
            let sample = Sample { at, lag, ..self.monitor.sample().await };
            self.recording.lock().samples.push(sample);
        }
    }

    async fn show_progress(&self) {
        let mut progress = Progress::new(self.plan.duration, self.plan.id);
        loop {
            let status = progress.status(&self.recording.lock());
            progress.show(self.start.elapsed(), status);
            sleep(Duration::from_millis(500)).await;
        }
    }
}

/// Does a step twice, and takes the faster time, since the first may fill the machine's caches.
async fn measure_alone<F: Future<Output = Result<Usage, Failure>>>(
    step: Step,
    goal: Option<Duration>,
    allowance: f64,
    work: impl Fn() -> F,
) -> Result<Reference, Failure> {
    let (mut alone, mut usage) = (f64::INFINITY, Usage::default());
    for _ in 0..2 {
        let began = Instant::now();
        let used = work().await?;
        let time = began.elapsed().as_secs_f64();
        if time < alone {
            (alone, usage) = (time, used);
        }
    }
    Ok(Reference { step, alone, usage, goal: goal.map_or(alone + allowance, |goal| goal.as_secs_f64()) })
}
