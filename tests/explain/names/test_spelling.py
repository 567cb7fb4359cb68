import pytest

from ortstress.explain.names.spelling import shortened


@pytest.mark.parametrize(
    ("full", "short"),
    [
        (
            "virtual onnxruntime::common::Status onnxruntime::Abs<T>::Compute(Context*) const [with T = int]",
            "Abs::Compute",
        ),
        ("const char* a::(anonymous namespace)::name[abi:cxx11](std::map<int, std::pair<int, int>>&)", "a::name"),
        ("a::Run(int)::<lambda(long)> mutable", "a::Run::{lambda}"),
        ("a::Run(int)::'lambda0'(long)::operator()(long) const (.cold)", "a::Run::{lambda}"),
        ("a::Task<float>::operator()(long) const", "a::Task::operator()"),
        ("bool a::operator<(a::Key const&, a::Key const&)", "a::operator<"),
        ("operator new(unsigned long)", "operator new"),
        ("pthread_mutex_lock", "pthread_mutex_lock"),
    ],
)
def test_a_name_loses_all_but_what_one_would_search_for(full, short):
    assert shortened(full) == short
