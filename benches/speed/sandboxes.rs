//! What a local sandbox costs, against `crun run` of the same command in the same image.

use std::time::Duration;

use serde_json::json;

use crate::{
    crun::{Crun, Sustained, server_with_image, shell},
    measure::{Scale, cores, echo_hi, in_turns, timed},
    report::{Figure, Report, Target},
    support::Server,
};

pub async fn lease(scale: Scale, report: &mut Report) {
    let (server, root) = server_with_image(json!({"prewarmingPoolSize": 2})).await;
    let crun = Crun::new(&root, "echo hi", "hi\n");
    let lease = async || {
        let whole = timed(async {
            let runner = server.claim(0).await;
            runner.upload("main.py", "print('hi')\n".repeat(100)).await;
            echo_hi(&runner).await;
            runner.delete().await.expect(204);
        });
        let (took, ()) = whole.await;
        server.settled(0, 2).await;
        took
    };
    let (ours, theirs) = in_turns(scale.of(200), lease, async || crun.run().await).await;
    let ours = Figure::median("a warm lease: claim, upload, `echo hi`, delete", &ours);
    report.ratio(ours, Figure::median("`crun run`", &theirs), Target::AtMost(0.5));
}

/// From a claim on a pool of size 0 to the exit message. The clean-up is over before it returns.
async fn from_nothing(server: &Server, environment: u32) -> Duration {
    let (claim, runner) = timed(server.claim(environment)).await;
    let took = claim + echo_hi(&runner).await;
    runner.delete().await.expect(204);
    server.settled(environment, 0).await;
    took
}

pub async fn cold(scale: Scale, report: &mut Report) {
    let (server, root) = server_with_image(json!({})).await;
    let crun = Crun::new(&root, "echo hi", "hi\n");
    let images = root.parent().unwrap();
    let size = |name| shell(images, &format!("du -sm {name} | cut -f1"));
    let small = format!("{} MB image", size("small"));
    let (ours, theirs) =
        in_turns(scale.of(200), async || from_nothing(&server, 0).await, async || crun.run().await).await;
    let ours = Figure::median(format!("from nothing to a finished `echo hi`, {small}"), &ours);
    report.ratio(ours, Figure::median("`crun run`", &theirs), Target::AtMost(1.0));

    let padding = format!("head -c {}M /dev/zero | split -b 32K -a 4 - large/opt/padding-", scale.of(800));
    shell(images, &format!("cp -a small large; {padding}; sync -f ."));
    server.put_environment(1, json!({"image": format!("dir:{}/large", images.display())})).await;
    let (large, usual) = (async || from_nothing(&server, 1).await, async || from_nothing(&server, 0).await);
    let (large, usual) = in_turns(scale.of(200), large, usual).await;
    // The target is "does not grow"; a tenth is what two equal sides can differ by.
    let large = Figure::median(format!("the same, {} MB image", size("large")), &large);
    report.ratio(large, Figure::median(format!("the {small}"), &usual), Target::AtMost(1.1));
}

pub async fn fresh(scale: Scale, report: &mut Report) {
    // With no pool, each sandbox is made for a worker that waits for it, as with crun.
    let (server, root) = server_with_image(json!({})).await;
    let workers: Vec<_> = (0..cores()).map(|_| Crun::new(&root, "echo hi", "hi\n")).collect();
    let time = Duration::from_millis(scale.of(60_000) as u64);
    let sandbox = async || {
        let runner = server.claim(0).await;
        echo_hi(&runner).await;
        runner.delete().await.expect(204);
    };

    // Our minute must be unbroken, so the baseline is taken before and after it.
    let (mut ours, mut theirs) = (Sustained::default(), Sustained::default());
    theirs.add(time / 6, &workers, Crun::run).await;
    ours.add(time, &workers, async |_| timed(sandbox()).await.0).await;
    ours.elapsed += timed(server.settled(0, 0)).await.0; // removals that are still under way
    theirs.add(time / 6, &workers, Crun::run).await;

    let ours = ours.rate(format!("fresh sandboxes (claim, `echo hi`, delete) for {time:.0?}, {} at once", cores()));
    report.ratio(ours, theirs.rate(format!("`crun run`, {} at once", cores())), Target::AtLeast(2.0));
}
