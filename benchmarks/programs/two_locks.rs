// A request puts its input into shared state under one hold of a mutex, and runs it under the next.
// The argument says what lies between the two: `call` has a call to ORT, `bare` has nothing, and `fixed` never lets go.
// `sleepy` is `fixed` with a pause after each request. ORT is loaded with dlopen, from ORT_DYLIB_PATH.
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::{Mutex, RwLock, mpsc};
use std::time::Duration;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

// Places in ORT's table.
const CREATE_ENV: usize = 3;
const CREATE_SESSION: usize = 7;
const RUN: usize = 9;
const CREATE_SESSION_OPTIONS: usize = 10;
const SET_INTRA_OP_THREADS: usize = 24;
const CREATE_RUN_OPTIONS: usize = 39;
const CREATE_TENSOR: usize = 49;
const TENSOR_DATA: usize = 51;
const CREATE_CPU_MEMORY_INFO: usize = 69;
const RELEASE_VALUE: usize = 96;
const RELEASE_RUN_OPTIONS: usize = 97;

#[derive(Clone, Copy)]
struct Api(usize);

impl Api {
    fn load() -> Api {
        let path = CString::new(std::env::var("ORT_DYLIB_PATH").unwrap()).unwrap();
        unsafe {
            let base: extern "C" fn() -> *const extern "C" fn(u32) -> usize =
                transmute(dlsym(dlopen(path.as_ptr(), 2), c"OrtGetApiBase".as_ptr()));
            Api((*base())(16))
        }
    }

    fn call(self, place: usize, given: &[usize]) -> usize {
        type Function = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
        let mut a = [0; 8];
        a[..given.len()].copy_from_slice(given);
        unsafe { (*(self.0 as *const Function).add(place))(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]) }
    }

    // For a function whose last argument receives the result.
    fn get(self, place: usize, given: &[usize]) -> usize {
        let mut result = 0usize;
        assert_eq!(self.call(place, &[given, &[&raw mut result as usize]].concat()), 0);
        result
    }
}

struct Model {
    api: Api,
    session: usize,
    memory: usize,
    staged: f32,
}

impl Model {
    fn new(api: Api) -> Model {
        let environment = api.get(CREATE_ENV, &[3, c"".as_ptr() as usize]);
        let options = api.get(CREATE_SESSION_OPTIONS, &[]);
        let pool = std::env::var("POOL").map_or(1, |text| text.parse().unwrap());
        api.call(SET_INTRA_OP_THREADS, &[options, pool]);
        let session = api.get(CREATE_SESSION, &[environment, c"model.onnx".as_ptr() as usize, options]);
        Model { api, session, memory: api.get(CREATE_CPU_MEMORY_INFO, &[1, 0]), staged: 0.0 }
    }

    fn run(&mut self) -> f32 {
        let (api, row, shape) = (self.api, vec![self.staged; 16], [1i64, 16]);
        let input = api.get(CREATE_TENSOR, &[self.memory, row.as_ptr() as usize, 64, shape.as_ptr() as usize, 2, 1]);
        let (x, y) = (c"x".as_ptr(), c"y".as_ptr());
        let arrays = [&raw const x as usize, &raw const input as usize, &raw const y as usize];
        let output = api.get(RUN, &[self.session, 0, arrays[0], arrays[1], 1, arrays[2], 1]);
        let answer = unsafe { *(api.get(TENSOR_DATA, &[output]) as *const f32) };
        api.call(RELEASE_VALUE, &[input]);
        api.call(RELEASE_VALUE, &[output]);
        answer
    }
}

fn main() {
    let variant = &*std::env::args().nth(1).unwrap();
    let api = Api::load();
    let (model, open) = (&Mutex::new(Model::new(api)), &RwLock::new(()));
    let (sender, verdicts) = mpsc::channel();
    std::thread::scope(|scope| {
        for client in 1..=2 {
            let sender = sender.clone();
            scope.spawn(move || {
                for request in 0..3 {
                    let x = (10 * client + request) as f32;
                    let _reading = open.read().unwrap();
                    let mut held = model.lock().unwrap();
                    held.staged = x;
                    if variant == "call" || variant == "bare" {
                        drop(held);
                        if variant == "call" {
                            api.call(RELEASE_RUN_OPTIONS, &[api.get(CREATE_RUN_OPTIONS, &[])]);
                        }
                        held = model.lock().unwrap();
                    }
                    sender.send(held.run() == 2.0 * x).unwrap();
                    drop(held);
                    if variant == "sleepy" {
                        std::thread::sleep(Duration::from_millis(40));
                    }
                }
            });
        }
        drop((open.write(), sender));
        assert_eq!(verdicts.iter().filter(|is_right| *is_right).count(), 6, "a wrong answer");
    });
}
