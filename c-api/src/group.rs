//! Joining and leaving.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use switchsum::{Aborter, Config, ErrorKind, environment};

use crate::status::{Error, Result, null, status};

/// Where a function leaves a new object: a `T **` that may be NULL.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<Option<Box<T>>>>;

pub struct Group {
    pub rank: usize,
    pub world_size: usize,
    aborter: Aborter,
    joined: Mutex<switchsum::Group>,
}

impl Group {
    fn new(joined: switchsum::Group) -> Box<Self> {
        let (rank, world_size, aborter) = (joined.rank(), joined.world_size(), joined.aborter());
        Box::new(Self { rank, world_size, aborter, joined: Mutex::new(joined) })
    }

    pub fn lock(&self) -> MutexGuard<'_, switchsum::Group> {
        self.joined.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// # Safety
///
/// `text` is a C string or NULL.
unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

fn config(settings: impl Iterator<Item = String>) -> Result<Config> {
    let mut given = HashMap::<String, String>::new();
    for setting in settings {
        let malformed = || Error(ErrorKind::Settings, format!("{setting:?} must be NAME=VALUE"));
        let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
        given.insert(name.into(), value.into());
    }
    Ok(Config::from_vars(|name| given.get(name).cloned().or_else(|| environment(name)))?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_join(settings: *const *const c_char, group: Out<Group>) -> c_int {
    status(|| {
        let group = group.ok_or_else(|| null("group"))?.write(None);
        let settings = (0..).take_while(|_| !settings.is_null()).map_while(|index| {
            // SAFETY: the header asks for C strings with a NULL after the last, where this stops.
            unsafe { string(*settings.add(index)) }
        });
        *group = Some(Group::new(switchsum::Group::join(config(settings)?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_rank(group: Option<&Group>) -> c_int {
    group.map_or(-1, |it| it.rank as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_world_size(group: Option<&Group>) -> c_int {
    group.map_or(-1, |it| it.world_size as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_abort(group: Option<&Group>, reason: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the header asks for a C string.
        let reason = unsafe { string(reason) }.unwrap_or_else(|| "no reason given".into());
        group.ok_or_else(|| null("group"))?.aborter.abort(&reason);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_shrink(group: Option<&Group>, smaller: Out<Group>) -> c_int {
    status(|| {
        let smaller = smaller.ok_or_else(|| null("smaller"))?.write(None);
        *smaller = Some(Group::new(group.ok_or_else(|| null("group"))?.lock().shrink()?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_close(group: Option<Box<Group>>) -> c_int {
    status(|| {
        drop(group);
        Ok(())
    })
}
