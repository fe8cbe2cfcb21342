#pragma once

// The core's text is UTF-8 that may be broken. Stray bytes become lone surrogates and back, so nothing is lost.

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace ortolan::python {

namespace nb = nanobind;

// Takes over a new reference from the C API, or throws the error that a null one stands for.
inline nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

inline nb::object ToStr(std::string_view text) {
  return Checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

inline nb::list ToStrs(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToStr(text));
  return list;
}

// Takes a str or bytes.
inline std::string ToText(nb::handle object) {
  if (PyBytes_Check(object.ptr())) {
    return {PyBytes_AS_STRING(object.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(object.ptr()))};
  }
  if (!PyUnicode_Check(object.ptr())) Refuse("expected a str, got {}", Py_TYPE(object.ptr())->tp_name);
  if (PyUnicode_IS_COMPACT_ASCII(object.ptr())) {
    const auto* characters = static_cast<const char*>(PyUnicode_DATA(object.ptr()));
    return {characters, static_cast<size_t>(PyUnicode_GET_LENGTH(object.ptr()))};
  }
  const nb::object encoded = nb::steal(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape"));
  if (encoded.is_valid()) return ToText(encoded);
  if (PyErr_ExceptionMatches(PyExc_UnicodeError) == 0) throw nb::python_error();
  PyErr_Clear();
  Refuse("a str holds a lone surrogate, which UTF-8 cannot encode");
}

}  // namespace ortolan::python
