use std::io;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;
use crate::base::storage::{Entry, Storage};
use crate::model::cache::Cache;

/// Local files under the scheme `remote:`.
struct Remote;

impl Storage for Remote {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        let entry = LocalFiles.status(path.trim_start_matches("remote:"))?;
        Ok(entry.map(|entry| Entry { path: path.to_owned(), ..entry }))
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        LocalFiles.list(path.trim_start_matches("remote:"))
    }

    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        LocalFiles.read_at(path.trim_start_matches("remote:"), position, into)
    }
}

impl Cache {
    fn load(&self, storage: &dyn Storage, model: &ModelRef, runtime: &Runtime) -> Result<Loaded> {
        Ok(Loaded {
            model: self.acquire(storage, model, runtime)?,
            description: recall(storage, model)?,
        })
    }
}

fn pin(storage: &dyn Storage, path: &str) -> ModelRef {
    describe(storage, path, &LoadOptions::default()).unwrap().model_ref().clone()
}

#[test]
fn tasks_that_race_share_one_load() {
    let (cache, pinned) = (Cache::new(), pin(&LocalFiles, &exported("keras3")));
    let task = || {
        let model = cache.load(&LocalFiles, &pinned, &runtime()).unwrap();
        (0..3).for_each(|_| assert_case(&model, "keras3"));
        model.model
    };
    let models =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(task)).map(|t| t.join().unwrap()));
    assert!(models.iter().all(|model| Arc::ptr_eq(model, &models[0])));
    assert_eq!(cache.stats(), json!({"loads": 1, "cached": 1}));
}

#[test]
fn idle_models_are_evicted_past_the_bound_and_running_ones_are_not() {
    let settings = [("spark.tfscore.cache.models".to_owned(), "2".to_owned())].into();
    let (cache, runtime) = (Cache::new(), Runtime { settings, ..runtime() });
    let acquire = |name| cache.acquire(&LocalFiles, described(name).model_ref(), &runtime).unwrap();
    let running = acquire("frozen.pb");
    let evicted = Arc::downgrade(&acquire("zoo"));
    acquire("parse");
    assert!(evicted.upgrade().is_none() && Arc::ptr_eq(&running, &acquire("frozen.pb")));
    assert_eq!(cache.stats(), json!({"loads": 3, "cached": 2}));
    cache.trim(0);
    assert_eq!(cache.stats()["cached"], 1);
}

#[test]
fn a_model_overwritten_in_place_fails_and_the_failure_is_not_cached() {
    let (cache, folder) = (Cache::new(), tempfile::tempdir().unwrap());
    let path = copy_of("versions/9", folder.path());
    let old = pin(&LocalFiles, &path);
    // Only the weights change.
    for name in old.names().skip(1) {
        fs::copy(exported(&format!("versions/10/{name}")), folder.path().join(name)).unwrap();
    }
    assert_fails(cache.acquire(&LocalFiles, &old, &runtime()), &["has changed", &old.fingerprint]);
    let new = cache.load(&LocalFiles, &pin(&LocalFiles, &path), &runtime()).unwrap();
    copy_of("versions/9", folder.path());
    let old = cache.load(&LocalFiles, &old, &runtime()).unwrap();
    let results = [old, new].map(|model| y_of(&model, &floats(&[1.0])).unwrap());
    assert_eq!(results, [floats(&[1.0]), floats(&[5.0])]);
}

#[test]
fn the_fingerprint_follows_assets_and_not_the_place() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy_of("table", folder.path());
    let fingerprint = described("table").model_ref().fingerprint.clone();
    assert_eq!(pin(&LocalFiles, &path).fingerprint, fingerprint);
    fs::write(folder.path().join("assets/words.txt"), "pear\napple\n").unwrap();
    assert_ne!(pin(&LocalFiles, &path).fingerprint, fingerprint);
}

#[test]
fn weights_that_do_not_match_their_index_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let pinned = pin(&LocalFiles, &copy_of("versions/9", folder.path()));
    let shard = "variables/variables.data-00000-of-00001";
    fs::copy(exported(&format!("versions/10/{shard}")), folder.path().join(shard)).unwrap();
    assert_fails(load_with(&pinned, &runtime()), &["cannot restore the variables"]);
}

#[test]
fn a_remote_model_is_staged_privately_and_removed_on_eviction() {
    let (cache, local) = (Cache::new(), tempfile::tempdir().unwrap());
    let pinned = pin(&Remote, &format!("remote:{}", exported("table")));
    let runtime = Runtime { local_dir: local.path().to_owned(), ..runtime() };
    assert_case(&cache.load(&Remote, &pinned, &runtime).unwrap(), "table");
    let mode = |entry: io::Result<fs::DirEntry>| {
        entry.unwrap().metadata().unwrap().permissions().mode() & 0o777
    };
    let modes = || fs::read_dir(local.path()).unwrap().map(mode).collect::<Vec<_>>();
    assert_eq!(modes(), [0o700]);
    cache.trim(0);
    assert!(modes().is_empty());
}

#[test]
fn a_shipped_copy_stands_for_a_path_that_this_machine_cannot_see() {
    let folder = tempfile::tempdir().unwrap();
    let pinned = pin(&LocalFiles, &copy_of("table", folder.path()));
    let pinned: ModelRef = serde_json::from_value(json!(pinned)).unwrap();
    drop(folder);
    assert_fails(load_with(&pinned, &runtime()), &["cannot be seen from this machine"]);
    let runtime = Runtime { shipped_model: Some(exported("table").into()), ..runtime() };
    assert_case(&load_with(&pinned, &runtime).unwrap(), "table");
}

#[test]
fn a_model_whose_session_took_its_files_is_freed_by_the_next_task() {
    let (cache, session) = (Cache::new(), tempfile::tempdir().unwrap());
    let shipped_model = Some(copy_of("table", session.path()).into());
    let shipped = Runtime { shipped_model, ..runtime() };
    cache.acquire(&LocalFiles, described("table").model_ref(), &shipped).unwrap();
    drop(session);
    cache.acquire(&LocalFiles, described("zoo").model_ref(), &runtime()).unwrap();
    assert_eq!(cache.stats(), json!({"loads": 2, "cached": 1}));
}
