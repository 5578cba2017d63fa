#include "cuda.h"

#include "../support/arguments.h"
#include "../support/hooks.h"
#include "../support/memo.h"
#include "protocols.h"
#include "../cuda/streams.h"

static PyObject *current_streams; // by adapter: the function that names its stream, or None
static PyObject *stream_keyword;

int cuda_reader_start(void) {
    current_streams = PyDict_New();
    stream_keyword = Py_BuildValue("(N)", PyUnicode_InternFromString("stream"));
    return current_streams && stream_keyword ? 0 : -1;
}

int on_gpu_parse(OnGpu *gpu, PyObject *record) {
    *gpu = (OnGpu){
        .number = field_of(record, "number"),
        .current_stream = field_of(record, "current_stream"),
        .lender = field_of(record, "lender"),
        .export = field_of(record, "export"),
    };
    return PyErr_Occurred() ? -1 : 0;
}

static int number_of(const OnGpu *gpu) {
    return (int)PyLong_AsUnsignedLongMask(gpu->number);
}

Outcome place_on_gpu(Source *source, PyObject *object, const OnGpu *gpu) {
    source->view.device = (sw_dl_device){SW_DL_CUDA, number_of(gpu)};
    if (!(source->stream = PyObject_CallOneArg(gpu->current_stream, gpu->number)))
        return READ_FAILED;
    PyObject *lender = gpu->lender ? call_getter(gpu->lender, object) : Py_NewRef(Py_None);
    if (!lender) return READ_FAILED;
    source_rejoin(source, lender);
    Py_DECREF(lender);
    return READ_DONE;
}

static PyObject *consumers_stream(const Request *request, PyObject *number) {
    if (request->stream) return Py_NewRef(request->stream);
    PyObject *stream = look_up(current_streams, request->target->adapter, "find_current_stream");
    if (stream)
        Py_SETREF(stream,
                  stream == Py_None ? PyLong_FromLong(0) : PyObject_CallOneArg(stream, number));
    return stream;
}

Outcome export_to_stream(Source *source, PyObject *object, const OnGpu *gpu,
                         const Request *request) {
    const sw_dl_device here = {SW_DL_CUDA, number_of(gpu)}, asked = request->target->destination;
    if (asked.device_type && (asked.device_type != SW_DL_CUDA ||
                              (asked.device_id >= 0 && asked.device_id != here.device_id)))
        return READ_DECLINED;
    if (!(source->stream = consumers_stream(request, gpu->number))) return READ_FAILED;
    const sw_stream stream = stream_on(here.device_id, source->stream);
    sw_stream_state state;
    sw_error ignored; // Python meets it again, and words it
    if (!sw_stream_ask(stream, &state, &ignored) || state != SW_STREAM_LIVE) return READ_DECLINED;

    PyObject *arguments[] = {object, PyLong_FromSize_t(stream.handle)};
    PyObject *capsule =
        arguments[1] ? PyObject_Vectorcall(gpu->export, arguments, 1, stream_keyword) : NULL;
    Py_XDECREF(arguments[1]);
    if (!capsule) return READ_FAILED;
    const int status = read_produced_capsule(source, capsule, object);
    drop_amid_error(capsule);
    if (status < 0) return READ_FAILED;
    return is_cuda(&source->view) && source->view.device.device_id == here.device_id
               ? READ_DONE
               : READ_DECLINED;
}
