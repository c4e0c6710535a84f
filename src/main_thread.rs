//! The main thread serves the network and control; instances get threads of their own.

use std::time::Duration;

use crate::failure::Failure;

/// Threads for blocking work take turns, so as many stay as there are jobs in this time. With tokio's ten seconds,
/// a node's checkpoints keep all that its greatest burst has started.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(100);

pub(crate) fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .build();
    let runtime = runtime.map_err(Failure::running)?;
    runtime.spawn(garua_node::keep_releasing_memory());
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::{Arc, Barrier};

    use tokio::task::{JoinSet, spawn_blocking};

    use super::*;

    const BURST: usize = 64;

    thread_local!(static HELD: Cell<Option<Arc<Barrier>>> = const { Cell::new(None) });

    #[test]
    fn the_threads_of_a_burst_end_although_a_trickle_of_work_goes_on() {
        let together = Arc::new(Barrier::new(BURST));
        let hold = |together: Arc<Barrier>| {
            together.wait();
            HELD.set(Some(together));
        };
        let dwindle = async {
            let mut burst = JoinSet::new();
            for together in vec![together.clone(); BURST] {
                burst.spawn_blocking(move || hold(together));
            }
            burst.join_all().await;
            while Arc::strong_count(&together) > BURST / 4 {
                spawn_blocking(|| ()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let patience = Duration::from_secs(60);
        let outcome = block_on(async { Ok(tokio::time::timeout(patience, dwindle).await) });
        assert!(matches!(outcome, Ok(Ok(()))), "the threads stay");
    }
}
